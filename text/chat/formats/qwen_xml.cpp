// Qwen3-Coder and Qwen3.5. Values have no quotes, so the tool's schema gives their types:
//   <tool_call>
//   <function=f>
//   <parameter=a>
//   1
//   </parameter>
//   </function>
//   </tool_call>
#include <optional>
#include <utility>

#include "config/error.h"
#include "text/chat/formats/format.h"
#include "text/chat/reply/rules.h"
#include "text/chat/reply/typed_value.h"
#include "text/json_string.h"

namespace oriel::reply {
namespace xml {
namespace {

constexpr std::string_view kCall = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";
constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";

constexpr std::size_t kMostSchemaBytes = 32 << 20;  // Each parameter's rule holds the whole schema.

Types types_of(const Parameters& parameters, std::string_view name) {
  const auto found = parameters.types.find(name);
  return found == parameters.types.end() ? parameters.others : found->second;
}

class Call final : public CallReader {
 public:
  // Models sometimes leave out <tool_call>.
  Call(const Plan& plan, bool wrapped)
      : plan_(plan), wrapped_(wrapped), state_(wrapped ? State::kBefore : State::kName) {}

  Step read(Symbol symbol, Calls& calls) override {
    switch (state_) {
      case State::kName:
      case State::kKey:
        return read_name(symbol, calls);
      case State::kValue:
        return read_value(symbol, calls);
      case State::kClosing:
        return read_closing(symbol, calls);
      default:
        return read_tag(symbol, calls);
    }
  }

  void end(Ending ending, Calls& calls) override {
    if (state_ == State::kBefore || state_ == State::kName || state_ == State::kAfter) return;
    if (ending == Ending::kRefused) return;
    std::string json;
    if (state_ == State::kValue) value_->cut_off(json);
    if (state_ == State::kClosing) value_->end(json);
    // A model that stops after a whole parameter has left out only closing tags.
    const bool after_parameter = state_ == State::kBetween || state_ == State::kClosing;
    const bool after_function = state_ == State::kClosing && closer_ != kParameterEnd;
    if (after_function || (after_parameter && value_ && ending == Ending::kStopped)) json += '}';
    calls.mend(json);
    if (state_ != State::kKey || ending == Ending::kCutOff) calls.spend();
  }

 private:
  enum class State { kBefore, kName, kBetween, kKey, kValue, kClosing, kAfter };

  Step read_tag(Symbol symbol, Calls& calls) {
    if (symbol.is_space()) return Step::kMore;
    if (state_ == State::kBefore) {
      if (!symbol.is(kFunction)) return Step::kRefused;
      state_ = State::kName;
      return Step::kMore;
    }
    if (state_ == State::kBetween && symbol.is(kParameter)) {
      state_ = State::kKey;
      calls.spend_all_but(kParameter);
      return Step::kMore;
    }
    const bool next_call = symbol.is(kCall) || symbol.is(kFunction);
    if (!next_call && !symbol.is(kFunctionEnd) && !symbol.is(kCallEnd)) return Step::kRefused;
    if (state_ == State::kBetween) calls.arguments("}");
    state_ = State::kAfter;
    calls.spend();
    if (next_call) return Step::kRefused;
    return symbol.is(kCallEnd) ? Step::kDone : Step::kMore;
  }

  Step read_name(Symbol symbol, Calls& calls) {
    if (!symbol.is(">")) {
      const bool fits = state_ == State::kName ? continues_name(name_, symbol)
                                               : !symbol.is_marker() && !symbol.is("\n");
      name_ += symbol.text;
      return fits ? Step::kMore : Step::kRefused;
    }
    if (state_ == State::kKey) {
      begin_value(calls);
    } else {
      const auto tool = plan_.tools.find(name_);
      if (tool != plan_.tools.end()) tool_ = &tool->second;
      if (name_.empty() || (!wrapped_ && tool_ == nullptr)) return Step::kRefused;
      calls.commit(name_);
      calls.arguments("{");
      state_ = State::kBetween;
    }
    name_.clear();
    return Step::kMore;
  }

  void begin_value(Calls& calls) {
    calls.arguments(std::string(value_ ? ", " : "").append(json_quoted(name_)).append(": "));
    const Types types = tool_ != nullptr ? types_of(tool_->parameters, name_) : Types{};
    value_.emplace(types, tool_ != nullptr && tool_->enforced && must_be_json(types));
    at_value_start_ = true;
    held_newline_ = false;
    state_ = State::kValue;
  }

  Step read_value(Symbol symbol, Calls& calls) {
    if (!value_->in_json_string()) {
      if (symbol.is(kParameter)) {
        end_value(calls);
        return read_tag(symbol, calls);
      }
      for (const std::string_view closer : {kParameterEnd, kFunctionEnd, kCallEnd}) {
        if (!symbol.is(closer)) continue;
        closer_ = closer;
        state_ = State::kClosing;
        return Step::kMore;
      }
    }
    add_to_value(symbol.text, calls);
    return Step::kMore;
  }

  // A closing tag that more text follows is part of the value, as in code that mentions one.
  Step read_closing(Symbol symbol, Calls& calls) {
    if (symbol.is_space()) {
      after_closer_ += symbol.text;
      return Step::kMore;
    }
    const std::string space = std::exchange(after_closer_, {});
    if (symbol.is(kParameter) || symbol.is(kFunctionEnd) || symbol.is(kCallEnd) ||
        symbol.is(kCall) || symbol.is(kFunction)) {
      end_value(calls);
      if (closer_ != kParameterEnd) read_tag({closer_}, calls);
      return read_tag(symbol, calls);
    }
    state_ = State::kValue;
    add_to_value(closer_, calls);
    for (const char& blank : space) add_to_value({&blank, 1}, calls);
    return read_value(symbol, calls);
  }

  // The newline at each end is the frame's.
  void add_to_value(std::string_view text, Calls& calls) {
    const bool newline = text == "\n";
    if (std::exchange(at_value_start_, false) && newline) return;
    std::string json;
    if (std::exchange(held_newline_, newline)) value_->add({"\n"}, json);
    if (!newline) value_->add({text}, json);
    calls.arguments(json);
  }

  void end_value(Calls& calls) {
    std::string json;
    value_->end(json);
    calls.mend(json);
    calls.spend();
    state_ = State::kBetween;
  }

  const Plan& plan_;
  bool wrapped_;
  State state_;
  std::string name_;  // The function's, and then each parameter's.
  const OfferedTool* tool_ = nullptr;
  std::optional<TypedValue> value_;
  bool at_value_start_ = false;
  bool held_newline_ = false;
  std::string_view closer_;
  std::string after_closer_;
};

std::vector<std::string> value_endings() {
  return {std::string(kParameter), std::string(kParameterEnd), std::string(kFunctionEnd),
          std::string(kCallEnd)};
}

Rule parameter_rule(Rule name, Rule value) {
  return all_of({exactly(kParameter), std::move(name), exactly(">\n"), std::move(value),
                 exactly("\n</parameter>\n")});
}

Rule value_rule(const Parameter& parameter, Types types, Rule schema) {
  if (parameter.pointer.empty()) return free_text(value_endings());
  schema.pointer = parameter.pointer;
  if (must_be_json(types)) return schema;
  schema.kind = Rule::Kind::kBareString;
  schema.excluded = value_endings();
  return types.has(Types::kNull) ? one_of({schema, exactly("null")}) : schema;
}

Rule parameters_rule(const std::string& name, const OfferedTool& tool) {
  const Rule schema = arguments_rule(name, tool);
  const Parameters& parameters = tool.parameters;
  if (tool.enforced && !parameters.joint_keyword.empty()) {
    throw Error(schema.origin + ": '" + parameters.joint_keyword +
                "' cannot be enforced at the top level in this model's XML calls");
  }
  if (!tool.enforced || parameters.free_form) {
    return any_number_of(parameter_rule(free_text({"<", ">", "\n"}), free_text(value_endings())));
  }
  std::vector<Rule> parts;
  for (const Parameter& parameter : parameters.in_order) {
    if (parameter.name.find_first_of("<>\n") != std::string::npos) {
      throw Error(schema.origin + ": the name " + json_quoted(parameter.name) +
                  " cannot be written in this model's XML calls");
    }
    Rule rule = parameter_rule(exactly(parameter.name),
                               value_rule(parameter, types_of(parameters, parameter.name), schema));
    parts.push_back(parameter.required ? std::move(rule) : maybe(std::move(rule)));
  }
  return all_of(std::move(parts));
}

void check_schema_bytes(const Plan& plan) {
  std::size_t bytes = 0;
  for (const auto& [name, tool] : plan.tools) {
    if (tool.enforced) bytes += tool.parameters.in_order.size() * tool.schema.size();
    if (bytes <= kMostSchemaBytes) continue;
    throw Error("the parameters of " + name +
                " are too many: their number times their schema's size, summed over the tools, "
                "is over " +
                std::to_string(kMostSchemaBytes >> 20) + " MiB");
  }
}

Rule calls_rule(const Plan& plan) {
  check_schema_bytes(plan);
  const Rule function = any_tool(plan, [](const std::string& name, const OfferedTool& tool) {
    return all_of({exactly(name + ">\n"), parameters_rule(name, tool)});
  });
  return calls_in_a_row(plan,
                        all_of({marker(plan, kCall), exactly("\n<function="), function,
                                exactly("</function>\n"), marker(plan, kCallEnd)}),
                        exactly("\n"));
}

}  // namespace
}  // namespace xml

ToolFormat qwen_xml_format() {
  return {
      .names = {"qwen_xml", "qwen3_xml", "qwen3_coder"},
      .recognizes =
          [](std::string_view source) {
            return holds(source, xml::kCall) && holds(source, xml::kFunction) &&
                   holds(source, xml::kParameter);
          },
      .openers = {xml::kCall, xml::kFunction},
      .inner_markers = {xml::kCallEnd, xml::kFunctionEnd, xml::kParameter, xml::kParameterEnd},
      .ends_name = kEndsBareName,
      .read_calls = [](const Plan& plan, std::string_view opener) -> std::unique_ptr<CallReader> {
        return std::make_unique<xml::Call>(plan, opener == xml::kCall);
      },
      .calls_rule = xml::calls_rule,
      .untyped_values = true,
  };
}

}  // namespace oriel::reply
