// The input is a JSON schema. Replies are drawn through its masks, and checked against it.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/fuzz/target.h"
#include "tests/fuzz/walk.h"
#include "tests/text/reply/chat_rig.h"
#include "text/grammar/grammar.h"

namespace oriel::fuzz::schemas {
namespace {

using nlohmann::json;

const json& keyword(const json& schema, const std::string& name) {
  static const json absent;
  return schema.contains(name) ? schema[name] : absent;
}

bool has_type(const json& value, const json& type) {
  if (type.is_array()) {
    return std::ranges::any_of(type, [&](const json& one) { return has_type(value, one); });
  }
  if (type == "integer") return value.is_number() && std::fmod(value.get<double>(), 1) == 0;
  return type.is_null() || type == value.type_name();
}

bool is_within(double size, const json& least, const json& most) {
  return !(least.is_number() && size < least.get<double>()) &&
         !(most.is_number() && size > most.get<double>());
}

// It compares spellings, since nlohmann holds a large integer equal to the double nearest to it.
bool is_repeated(const json& list, std::size_t index) {
  const auto same = [&](const json& item) { return item.dump() == list[index].dump(); };
  return std::ranges::count_if(list, same) > 1;
}

// False only if the value is surely invalid. It follows no $ref, and knows no pattern or format.
bool may_be_valid(const json& value, const json& schema) {
  if (!schema.is_object() || schema.contains("$ref")) return schema != false;
  if (value.is_null() && keyword(schema, "nullable") == true) return true;
  const auto at = [&](const char* name) -> const json& { return keyword(schema, name); };
  const auto fits = [&](const json& branch) { return may_be_valid(value, branch); };
  const auto equals = [&](const json& constant) { return constant == value; };
  if (!has_type(value, at("type")) || (schema.contains("const") && !equals(at("const"))) ||
      (at("enum").is_array() && std::ranges::none_of(at("enum"), equals)) ||
      (at("anyOf").is_array() && std::ranges::none_of(at("anyOf"), fits)) ||
      (at("oneOf").is_array() && std::ranges::none_of(at("oneOf"), fits)) ||
      (at("allOf").is_array() && !std::ranges::all_of(at("allOf"), fits))) {
    return false;
  }
  if (value.is_number()) return is_within(value, at("minimum"), at("maximum"));
  if (value.is_string()) {
    const auto length = std::ranges::count_if(value.get_ref<const std::string&>(),
                                              [](char byte) { return (byte & 0xC0) != 0x80; });
    return is_within(static_cast<double>(length), at("minLength"), at("maxLength"));
  }
  const auto size = static_cast<double>(value.size());
  if (value.is_array()) {
    for (std::size_t i = 0; i < value.size(); ++i) {
      if (at("uniqueItems") == true && is_repeated(value, i)) return false;
      const json& prefix = at("prefixItems");
      const bool listed = prefix.is_array() && i < prefix.size();
      if (!may_be_valid(value[i], listed ? prefix[i] : at("items"))) return false;
    }
    return is_within(size, at("minItems"), at("maxItems"));
  }
  if (!value.is_object()) return true;
  for (const auto& [key, member] : value.items()) {
    const bool declared = at("properties").contains(key) || schema.contains("patternProperties");
    if (!may_be_valid(member,
                      declared ? keyword(at("properties"), key) : at("additionalProperties"))) {
      return false;
    }
  }
  const auto is_there = [&](const json& key) { return value.contains(key.get<std::string>()); };
  return (!at("required").is_array() || std::ranges::all_of(at("required"), is_there)) &&
         is_within(size, at("minProperties"), at("maxProperties"));
}

// The mask after a text is the same in whatever tokens the text came.
void check_other_cut(const std::shared_ptr<const Grammar>& grammar, std::span<const Token> stop,
                     std::string_view text, TokenMask expected) {
  const std::unique_ptr<TokenConstraint> constraint = follow(grammar, stop);
  for (const char byte : text) constraint->accept(Token{static_cast<unsigned char>(byte)});
  expect(std::ranges::equal(constraint->mask(), expected), "a mask does not depend on the cut");
}

bool run(std::string_view input) {
  if (!is_utf8(input)) return false;  // The server lets no such text through.
  const test::ChatVocabulary& vocabulary = test::small_vocabulary();
  static const std::vector<Token> stop = vocabulary.encode("</s>");
  const GrammarCompiler& compiler = compiler_for_input();

  std::minstd_rand random(seed_of(input));
  Rule rule{.kind = Rule::Kind::kJson, .text = std::string(input)};
  const auto grammar = unless_refused([&] { return compiler.compile(rule); });
  if (!grammar) {
    rule.lenient = true;
    walk(*follow(compiler.compile(rule), stop), random);
    return false;
  }
  const json schema = json::parse(input, nullptr, false);
  for (int reply = 0; reply < 2; ++reply) {
    const std::unique_ptr<TokenConstraint> constraint = follow(*grammar, stop);
    const std::vector<Token> tokens = walk(*constraint, random);
    const std::string text = text_of(tokens, stop[0]);
    check_other_cut(*grammar, stop, text, constraint->mask());
    if (!has_stopped(tokens)) continue;
    const json value = json::parse(text, nullptr, false);
    expect(!value.is_discarded(), ("a whole reply is JSON: " + text).c_str());
    expect(may_be_valid(value, schema), ("a whole reply is valid: " + text).c_str());
  }

  // The spellings that tool calls use.
  if (const auto kind = random() % 3; kind < 2) {
    rule.pythonic = true;
    if (kind == 0) rule.string_delimiter = vocabulary.encode("<|\"|>")[0];
  } else {
    rule = {.kind = Rule::Kind::kBareString, .text = rule.text, .excluded = {"\n</p"}};
  }
  if (const auto other = unless_refused([&] { return compiler.compile(rule); })) {
    walk(*follow(*other, stop), random);
  }
  return true;
}

const Registration kRegistration("schemas", run);

}  // namespace
}  // namespace oriel::fuzz::schemas
