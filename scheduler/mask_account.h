// A sequence's constraint, with the work that its masks may still take on the engine thread.
// MaskBudget pays into the account. A mask that is broken off is made again from the start, so no
// token depends on the account.
#pragma once

#include <cstdint>
#include <span>

#include "step/constraint.h"

namespace oriel {

class MaskAccount {
 public:
  // `constraint` is null for a sequence that has none.
  explicit MaskAccount(TokenConstraint* constraint) : constraint_(constraint) {}

  [[nodiscard]] bool has_constraint() const { return constraint_ != nullptr; }
  // Whether the mask for the next token has been made.
  [[nodiscard]] bool made() const { return made_; }
  [[nodiscard]] std::int64_t credit() const { return credit_; }
  // A try at the next mask is worth making only with a limit above this.
  [[nodiscard]] std::int64_t needs() const { return needs_; }

  void pay_in(std::int64_t steps, std::int64_t most);
  // Each of these gives up after about `limit` steps, and adds the steps that it took to `spent`.
  bool make(std::int64_t limit, std::int64_t& spent);
  bool look_ahead(std::span<const Token> draft, std::span<TokenMask> masks, std::int64_t limit,
                  std::int64_t& spent);
  // Taking a token cannot be put off, so the next mask waits for it instead.
  TokenConstraint::Verdict accept(Token token);

  bool held = false;  // Whether the sequence sits out the step that is being planned.

 private:
  template <typename Work>
  bool within(std::int64_t limit, std::int64_t& spent, Work work);

  TokenConstraint* constraint_;
  bool made_ = false;
  std::int64_t credit_ = 0;
  std::int64_t needs_ = 0;
};

}  // namespace oriel
