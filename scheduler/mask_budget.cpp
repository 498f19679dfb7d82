#include "scheduler/mask_budget.h"

#include <algorithm>
#include <exception>
#include <map>

#include "scheduler/sequence.h"

namespace oriel {
namespace {

std::int64_t beyond_own(std::int64_t steps) {
  return std::max<std::int64_t>(steps - MaskBudget::kOwnSteps, 0);
}

// An account saves up no more than this, so that a quiet spell cannot pay for a long burst.
std::int64_t most_credit(const MaskAccount& account) {
  return std::max(MaskBudget::kSharedSteps, 2 * account.needs());
}

}  // namespace

void MaskBudget::begin_step(std::span<Sequence* const> running) {
  shared_spent_ = debt_spent_ = 0;
  holds_any_ = false;
  constrained_.clear();
  for (Sequence* sequence : running) {
    if (sequence->masks.has_constraint()) constrained_.push_back(sequence);
  }
  pay_accounts();
  // Many may have earned a large try in the same step, and the small ones must not wait for them.
  std::ranges::sort(constrained_, {},
                    [](const Sequence* one) { return std::pair(one->masks.needs(), one->id()); });
  for (Sequence* sequence : constrained_) {
    MaskAccount& account = sequence->masks;
    if (sequence->awaits_token()) {
      account.held = account.credit() <= account.needs();
    } else {
      make_early(account);
    }
    holds_any_ = holds_any_ || account.held;
  }
}

void MaskBudget::pay_accounts() {
  const auto wants_more = [](const MaskAccount& account) {
    return account.credit() + kOwnSteps < most_credit(account);
  };
  std::map<int, int> wanting;  // By tenant.
  for (const Sequence* sequence : constrained_) {
    if (wants_more(sequence->masks)) ++wanting[sequence->tenant()];
  }
  for (Sequence* sequence : constrained_) {
    MaskAccount& account = sequence->masks;
    const std::int64_t share =
        wants_more(account) ? kSharedSteps / std::ssize(wanting) / wanting[sequence->tenant()] : 0;
    account.pay_in(kOwnSteps + share, most_credit(account));
  }
}

std::int64_t MaskBudget::limit_for(const MaskAccount& account) const {
  return shared_spent_ < kSharedSteps ? account.credit() : std::min(account.credit(), kOwnSteps);
}

void MaskBudget::make_early(MaskAccount& account) {
  const std::int64_t limit = limit_for(account);
  const std::int64_t needs = account.needs();
  std::int64_t spent = 0;
  try {
    if (!account.made() && limit > needs && account.make(limit, spent)) {
      spent = std::max(spent, needs / 2);  // A token may take as long as the one before it.
    }
    account.held = !account.made();
  } catch (const std::exception&) {
    account.held = false;  // The step asks for the mask again, and then fails the request.
  }
  shared_spent_ += beyond_own(spent);
}

bool MaskBudget::make_late(MaskAccount& account) {
  std::int64_t spent = 0;
  const bool made = account.make(std::max(kOwnSteps, kDebtSteps - debt_spent_), spent);
  debt_spent_ += beyond_own(spent);
  return made;
}

bool MaskBudget::look_ahead(MaskAccount& account, std::span<const Token> draft,
                            std::span<TokenMask> masks) {
  std::int64_t spent = 0;
  const std::int64_t limit = std::max<std::int64_t>(limit_for(account), 0);
  const bool made = account.look_ahead(draft, masks, limit, spent);
  shared_spent_ += beyond_own(spent);
  return made;
}

}  // namespace oriel
