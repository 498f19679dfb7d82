// The part of a lease that serves speculation.

#include <utility>

#include "config/error.h"
#include "kvcache/footprint.h"
#include "kvcache/lease.h"

namespace oriel {

int Lease::make_room_for_draft(int chunk, int wanted, std::int64_t& allowance, StepPlan& plan) {
  const Position begin = plan.chunks[chunk].end;
  const std::int64_t state = state_blocks();
  int size =
      state > 0 ? static_cast<int>(std::min<std::int64_t>(wanted, allowance / state)) : wanted;
  while (size > 0 && !cache_->make_room(blocks_needed(begin + size) + size * state, visit_.tenant))
    size /= 2;
  allowance -= size * state;
  drafted_ = size;
  reach_ = pages_for(begin + size, page_size_) * page_size_;
  if (state > 0) draft_states_.resize(size);
  for (int g = 0; g < std::ssize(groups()); ++g) {
    const int pages = pages_through(groups()[g], begin + size);
    while (rows_[g].size() < pages)
      rows_[g].append(cache_->pool_.allocate_spare(g, plan, visit_.tenant));
    for (int i = 0; groups()[g].kind == GroupKind::kState && i < size; ++i) {
      draft_states_[i][g] = cache_->pool_.allocate_spare(g, plan, visit_.tenant);
      plan.snapshots.push_back({chunk, g, begin + i, draft_states_[i][g].id()});
    }
  }
  return size;
}

// The right state takes the live one's place, so nothing is copied or computed again. Rejected keys
// stay in the last page, past every count of its tokens, until the next step overwrites them.
void Lease::keep_draft(std::span<const Token> tokens) {
  const int drafted = std::exchange(drafted_, 0);
  if (drafted == 0) return;
  const auto end = static_cast<Position>(tokens.size());
  const int kept = end - computed_;
  expect(kept >= 0 && kept <= drafted, "only drafted tokens are accepted");
  for (int g = 0; g < std::ssize(groups()); ++g) {
    const Group& group = groups()[g];
    if (group.kind == GroupKind::kState && kept < drafted) rows_[g].set(0, draft_states_[kept][g]);
    const int pages = pages_through(group, end);
    while (rows_[g].size() > pages) rows_[g].drop_last();
    for (int i = pages_through(group, computed_); i < pages; ++i) cache_->pool_.count_kept(g);
  }
  draft_states_.clear();
  reach_ = pages_for(end, page_size_) * page_size_;
  advance(tokens, false);
}

int Lease::continuation(std::span<const Token> tokens, std::span<Token> next) const {
  return commits() ? tree().continuation(*cursor_, tokens.subspan(committed_), next) : 0;
}

void Lease::share_reply(std::span<const Token> reply) const {
  if (commits()) cache_->replies_.record(salt_, reply, visit_.tenant);
}

}  // namespace oriel
