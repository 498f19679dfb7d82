// Mistral's two forms. One reader takes both; a grammar gives the one that the template writes.
//   [TOOL_CALLS]f[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{}
//   [TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}, {"name": "g", "arguments": {}}]
#include "text/chat/formats/format.h"
#include "text/chat/reply/json_calls.h"
#include "text/chat/reply/rules.h"

namespace oriel::reply {
namespace {

constexpr std::string_view kMistralCalls = "[TOOL_CALLS]";
constexpr std::string_view kMistralId = "[CALL_ID]";
constexpr std::string_view kMistralArguments = "[ARGS]";

class MistralCalls final : public CallReader {
 public:
  explicit MistralCalls(const Plan& plan) : plan_(plan) {}

  Step read(Symbol symbol, Calls& calls) override {
    if (state_ == State::kName && name_.empty() && symbol.is_one_of("[{")) {
      list_ = read_json_calls(plan_, {});
      state_ = State::kList;
    }
    if (state_ == State::kList) return list_->read(symbol, calls);
    if (state_ == State::kAfterArguments) {
      if (symbol.is("}")) return Step::kMore;
      if (symbol.is_space() || symbol.is_marker()) arguments_.confirm(calls);
      return Step::kRefused;
    }
    if (state_ != State::kArguments && symbol.is("{")) {
      calls.commit(name_);
      state_ = State::kArguments;
    }
    if (state_ == State::kArguments) {
      const Step step = arguments_.read(symbol, calls);
      if (step == Step::kDone) state_ = State::kAfterArguments;
      return step == Step::kRefused ? step : Step::kMore;
    }

    if (symbol.is_space()) {
      if (!name_.empty() && state_ == State::kName) state_ = State::kAfterName;
    } else if (!name_.empty() && (symbol.is(kMistralId) || symbol.is(kMistralArguments))) {
      state_ = symbol.is(kMistralId) ? State::kId : State::kAfterName;
    } else if (state_ == State::kName && continues_name(name_, symbol)) {
      name_ += symbol.text;
    } else if (state_ != State::kId || symbol.is_marker()) {
      return Step::kRefused;
    }
    return Step::kMore;
  }

  void end(Ending ending, Calls& calls) override {
    if (state_ == State::kList) {
      list_->end(ending, calls);
    } else if (state_ == State::kArguments || state_ == State::kAfterArguments) {
      arguments_.end(ending, calls);
    } else if (ending == Ending::kStopped && plan_.tools.contains(name_)) {
      calls.commit(name_);
      calls.arguments("{}");
    }
  }

 private:
  enum class State { kName, kId, kAfterName, kArguments, kAfterArguments, kList };

  const Plan& plan_;
  State state_ = State::kName;
  std::string name_;
  StreamedArguments arguments_;
  std::unique_ptr<CallReader> list_;
};

Rule mistral_rule(const Plan& plan) {
  const Rule before_arguments = marker(plan, kMistralArguments);
  const Rule call = any_tool(plan, [&](const std::string& name, const OfferedTool& tool) {
    return all_of({exactly(name), before_arguments, arguments_rule(name, tool)});
  });
  return calls_in_a_row(plan, all_of({marker(plan, kMistralCalls), call}), all_of({}));
}

}  // namespace

ToolFormat mistral_format() {
  return {
      .names = {"mistral"},
      .recognizes =
          [](std::string_view source) {
            return holds(source, kMistralCalls) && holds(source, kMistralArguments);
          },
      .openers = {kMistralCalls},
      .inner_markers = {kMistralId, kMistralArguments},
      .ends_name = kEndsBareName,
      .read_calls = [](const Plan& plan, std::string_view) -> std::unique_ptr<CallReader> {
        return std::make_unique<MistralCalls>(plan);
      },
      .calls_rule = mistral_rule,
  };
}

ToolFormat mistral_list_format() {
  ToolFormat format = mistral_format();
  format.names = {"mistral_list", "mistral"};
  format.recognizes = [](std::string_view source) { return holds(source, kMistralCalls); };
  format.ends_name = {};
  format.calls_rule = [](const Plan& plan) {
    return all_of({marker(plan, kMistralCalls), json_list_rule(plan)});
  };
  return format;
}

}  // namespace oriel::reply
