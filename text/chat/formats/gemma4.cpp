// Gemma 4. Keys are bare, and strings stand raw between two tokens:
//   <|tool_call>call:f{a:1,b:<|"|>text<|"|>}<tool_call|>
#include <algorithm>

#include "text/chat/formats/format.h"
#include "text/chat/reply/rules.h"
#include "text/chat/reply/tool_schema.h"

namespace oriel::reply {
namespace {

constexpr std::string_view kGemmaOpen = "<|tool_call>";
constexpr std::string_view kGemmaClose = "<tool_call|>";
constexpr std::string_view kGemmaPrefix = "call:";

class GemmaCall final : public CallReader {
 public:
  Step read(Symbol symbol, Calls& calls) override {
    if (state_ == State::kName) {
      if (!symbol.is("{")) {
        if (head_.empty() && symbol.is_space()) return Step::kMore;
        const std::size_t prefix = std::min(head_.size(), kGemmaPrefix.size());
        if (!continues_name(std::string_view(head_).substr(prefix), symbol)) return Step::kRefused;
        head_ += symbol.text;
        return Step::kMore;
      }
      if (!head_.starts_with(kGemmaPrefix) || head_ == kGemmaPrefix) return Step::kRefused;
      calls.commit(head_.substr(kGemmaPrefix.size()));
      state_ = State::kArguments;
    }
    if (state_ == State::kArguments) {
      const Step step = arguments_.read(symbol, calls);
      if (step == Step::kDone) state_ = State::kAfterArguments;
      if (step != Step::kRefused) return Step::kMore;
    } else if (symbol.is_space() || symbol.is("}")) {
      return Step::kMore;
    } else if (symbol.is(kGemmaOpen)) {
      arguments_.confirm(calls);
    }
    if (!symbol.is(kGemmaClose)) return Step::kRefused;
    arguments_.end(Ending::kStopped, calls);
    return Step::kDone;
  }

  void end(Ending ending, Calls& calls) override {
    if (state_ != State::kName) arguments_.end(ending, calls);
  }

 private:
  enum class State { kName, kArguments, kAfterArguments };

  State state_ = State::kName;
  std::string head_;
  StreamedArguments arguments_;
};

Rule gemma_rule(const Plan& plan) {
  const Token quote = token_spelled(*plan.tokenizer, kRawQuote);
  const Rule call = any_tool(plan, [&](const std::string& name, const OfferedTool& tool) {
    Rule arguments = arguments_rule(name, tool);
    // The template sorts keys, so that is the order in which the model knows them.
    arguments.text = with_sorted_keys(arguments.text);
    arguments.string_delimiter = quote;
    return all_of({exactly(name), arguments});
  });
  return calls_in_a_row(
      plan,
      all_of({marker(plan, kGemmaOpen), exactly(kGemmaPrefix), call, marker(plan, kGemmaClose)}),
      all_of({}));
}

}  // namespace

ToolFormat gemma4_format() {
  return {
      .names = {"gemma4"},
      .recognizes = [](std::string_view source) { return holds(source, kGemmaOpen); },
      .openers = {kGemmaOpen},
      .inner_markers = {kGemmaClose, kRawQuote},
      .stop_tokens = {"<|tool_response>"},
      .ends_name = kEndsBareName,
      .read_calls = [](const Plan&, std::string_view) -> std::unique_ptr<CallReader> {
        return std::make_unique<GemmaCall>();
      },
      .calls_rule = gemma_rule,
  };
}

}  // namespace oriel::reply
