#include "text/chat/reply/rules.h"

#include <utility>

#include "text/chat/reply/tool_schema.h"
#include "text/json_string.h"

namespace oriel::reply {
namespace {

Rule repeated(Rule part, int most) {
  Rule rule{.kind = Rule::Kind::kRepeat, .most = most};
  rule.parts.push_back(std::move(part));
  return rule;
}

}  // namespace

Rule exactly(std::string_view text) {
  return {.kind = Rule::Kind::kText, .text = std::string(text)};
}

Rule all_of(std::vector<Rule> parts) {
  return {.kind = Rule::Kind::kSequence, .parts = std::move(parts)};
}

Rule one_of(std::vector<Rule> parts) {
  return {.kind = Rule::Kind::kChoice, .parts = std::move(parts)};
}

Rule maybe(Rule part) { return repeated(std::move(part), 1); }

Rule any_number_of(Rule part) { return repeated(std::move(part), Rule::kUnbounded); }

Rule free_text(std::vector<std::string> excluded) {
  return {.kind = Rule::Kind::kFreeText, .excluded = std::move(excluded)};
}

Rule some_space() { return repeated(one_of({exactly("\n"), exactly(" ")}), 2); }

Token token_spelled(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::vector<Token> tokens = tokenizer.encode(spelling, {.add_special_tokens = false});
  return tokens.size() == 1 && tokenizer.bytes(tokens[0]) == spelling ? tokens[0] : kNoToken;
}

Rule marker(const Plan& plan, std::string_view spelling) {
  const Token token = token_spelled(*plan.tokenizer, spelling);
  if (token == kNoToken || !plan.tokenizer->is_special(token)) return exactly(spelling);
  return {.kind = Rule::Kind::kToken, .token = token};
}

Rule content_rule(const Plan& plan) { return *plan.content_schema; }

Rule arguments_rule(const std::string& name, const OfferedTool& tool) {
  const std::string origin = "the parameters of " + name;
  return {.kind = Rule::Kind::kJson,
          .text = tool.enforced ? object_schema(tool.schema, origin) : R"({"type":"object"})",
          .origin = origin};
}

Rule any_tool(const Plan& plan,
              const std::function<Rule(const std::string& name, const OfferedTool&)>& call) {
  std::vector<Rule> calls;
  for (const auto& [name, tool] : plan.tools) {
    if (tool.callable) calls.push_back(call(name, tool));
  }
  return one_of(std::move(calls));
}

Rule json_call_rule(const Plan& plan, std::string_view key) {
  const Rule call = any_tool(plan, [&](const std::string& name, const OfferedTool& tool) {
    return all_of(
        {exactly(json_quoted(name) + ", " + json_quoted(key) + ": "), arguments_rule(name, tool)});
  });
  return all_of({exactly(R"({"name": )"), call, exactly("}")});
}

Rule calls_in_a_row(const Plan& plan, Rule call, Rule separator) {
  if (!plan.many_calls) return call;
  return all_of({call, any_number_of(all_of({std::move(separator), call}))});
}

Rule json_list_rule(const Plan& plan) {
  return all_of({some_space(), exactly("["),
                 calls_in_a_row(plan, json_call_rule(plan, "arguments"), exactly(", ")),
                 exactly("]")});
}

}  // namespace oriel::reply
