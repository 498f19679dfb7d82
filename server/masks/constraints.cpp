#include "server/masks/constraints.h"

#include <string>
#include <utility>

#include "server/api_error.h"

namespace oriel {
namespace {

class StopsInGrammar final : public TokenConstraint {
 public:
  StopsInGrammar(StoppingDetokenizer text, std::unique_ptr<TokenConstraint> grammar)
      : text_(std::move(text)), grammar_(std::move(grammar)) {}

  Verdict accept(Token token) override {
    const Verdict verdict = grammar_->accept(token);
    return text_.accept(token) == Verdict::kStop ? Verdict::kStop : verdict;
  }

  TokenMask mask() override { return grammar_->mask(); }

  void look_ahead(std::span<const Token> draft, std::span<TokenMask> masks) override {
    grammar_->look_ahead(draft, masks);
  }

 private:
  StoppingDetokenizer text_;
  std::unique_ptr<TokenConstraint> grammar_;
};

// Otherwise the reasoning could never end, and the exit would be begun again and again.
void require_a_way_out(const ThinkingBudget& budget, TokenFilter filter) {
  MaskWords room;
  for (const Token token : budget.exit()) {
    if (!allows(filter.narrow({}, room), token)) {
      throw bad_request("",
                        "The thinking budget cannot end the reasoning, since 'bad_words' or "
                        "'allowed_token_ids' rules out its closing marker, at token " +
                            std::to_string(raw(token)) + ". Allow that token, or drop the budget.");
    }
    filter.take(token);
  }
}

}  // namespace

Constraints::Constraints(const GenerationRequest& request, const Service& service)
    : request_(request), filter_(TokenFilter::of(request, service)) {
  for (const std::vector<Token>& prompt : request.prompts) {
    budgets_.push_back(ThinkingBudget::of(request, prompt, service));
    if (filter_ && budgets_.back()) require_a_way_out(*budgets_.back(), *filter_);
  }
}

std::unique_ptr<TokenConstraint> Constraints::make(int prompt,
                                                   const StoppingDetokenizer& text) const {
  std::unique_ptr<TokenConstraint> joined =
      request_.make_constraint ? request_.make_constraint() : nullptr;
  if (!request_.stop_strings.empty()) {
    if (joined) {
      joined = std::make_unique<StopsInGrammar>(text, std::move(joined));
    } else {
      joined = std::make_unique<StoppingDetokenizer>(text);
    }
  }
  if (filter_) joined = std::make_unique<Narrowing<TokenFilter>>(*filter_, std::move(joined));
  if (const std::optional<ThinkingBudget>& budget = budgets_[prompt]) {
    joined = std::make_unique<Narrowing<ThinkingBudget>>(*budget, std::move(joined));
  }
  return joined;
}

}  // namespace oriel
