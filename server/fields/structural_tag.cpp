#include "server/fields/structural_tag.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "server/api_error.h"
#include "server/limits.h"

namespace oriel {
namespace {

Rule in_turn(std::vector<Rule> parts) {
  return {.kind = Rule::Kind::kSequence, .parts = std::move(parts)};
}

Rule either(std::vector<Rule> parts) {
  return {.kind = Rule::Kind::kChoice, .parts = std::move(parts)};
}

Rule times(Rule part, int least, int most) {
  Rule rule{.kind = Rule::Kind::kRepeat, .least = least, .most = most};
  rule.parts.push_back(std::move(part));
  return rule;
}

std::vector<std::string> strings_of(const Field& field) {
  std::vector<std::string> strings;
  if (!field.present()) return strings;
  for (const Field& item : field.is_string() ? std::vector{field} : field.items(kMaxTools)) {
    if (!item.string(kMaxNameBytes).empty()) strings.emplace_back(item.string());
  }
  return strings;
}

class TagReader {
 public:
  explicit TagReader(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  Rule root(const Field& field) {
    field.skip();
    Rule rule = field["format"].present() ? format(field["format"], {})
                                          : triggered(field, field["structures"], {});
    rule.has_markup = true;
    return rule;
  }

 private:
  using Strings = std::vector<std::string>;

  // Free text holds none of `ends`, which would close the tag that it is in.
  Rule format(const Field& field, const Strings& ends) {
    spend(field, ends.size() + 1);
    const std::string_view type =
        field["type"].one_of({"const_string", "json_schema", "any_text", "regex", "grammar",
                              "sequence", "or", "tag", "triggered_tags", "tags_with_separator"});
    if (type == "const_string") return literal(field["value"].string(kMaxSchemaBytes));
    if (type == "json_schema") {
      if (field["style"].present()) static_cast<void>(field["style"].one_of({"json"}));
      return json(field["json_schema"]);
    }
    if (type == "any_text") return text_without(strings_of(field["excludes"]), ends);
    if (type == "regex") {
      return regex_rule(std::string(field["pattern"].string(kMaxSchemaBytes)), field.name());
    }
    if (type == "grammar") {
      return grammar_rule(std::string(field["grammar"].string(kMaxSchemaBytes)), field.name());
    }
    if (type == "tag") return tag(field);
    if (type == "triggered_tags") return triggered(field, field["tags"], ends);
    if (type == "tags_with_separator") return separated(field);

    std::vector<Rule> parts;
    for (const Field& element : field["elements"].items(kMaxTools)) {
      parts.push_back(format(element, ends));
    }
    return type == "or" ? either(std::move(parts)) : in_turn(std::move(parts));
  }

  Rule tag(const Field& field) {
    const Strings ends = strings_of(field["end"]);
    std::vector<Rule> parts;
    parts.push_back(literal(field["begin"].string(kMaxNameBytes)));
    parts.push_back(field["content"].present() ? format(field["content"], ends)
                                               : json(field["schema"]));
    std::vector<Rule> endings;
    endings.reserve(ends.size());
    for (const std::string& end : ends) endings.push_back(literal(end));
    if (!endings.empty()) parts.push_back(either(std::move(endings)));
    return in_turn(std::move(parts));
  }

  Rule any_tag(const Field& list) {
    std::vector<Rule> tags;
    for (const Field& field : list.items(kMaxTools)) {
      spend(field, 1);
      tags.push_back(tag(field));
    }
    if (tags.empty()) list.reject("a list of at least one tag");
    return either(std::move(tags));
  }

  Rule triggered(const Field& field, const Field& tags, const Strings& ends) {
    Strings excluded = strings_of(field["triggers"]);
    for (std::string& text : strings_of(field["excludes"])) excluded.push_back(std::move(text));
    const Rule text = text_without(std::move(excluded), ends);
    const bool once = field["stop_after_first"].boolean(false);
    const bool at_once = field["at_least_one"].boolean(false);
    Rule tagged = any_tag(tags);
    if (!once) tagged = in_turn({std::move(tagged), text});
    tagged = times(std::move(tagged), at_once ? 1 : 0, once ? 1 : Rule::kUnbounded);
    return at_once ? tagged : in_turn({text, std::move(tagged)});
  }

  Rule separated(const Field& field) {
    Rule tags = any_tag(field["tags"]);
    if (!field["stop_after_first"].boolean(false)) {
      // The tags are read again, so that nesting them is paid for.
      Rule more =
          in_turn({literal(field["separator"].string(kMaxNameBytes)), any_tag(field["tags"])});
      tags = in_turn({std::move(tags), times(std::move(more), 0, Rule::kUnbounded)});
    }
    return times(std::move(tags), field["at_least_one"].boolean(false) ? 1 : 0, 1);
  }

  Rule json(const Field& schema) {
    Rule rule{.kind = Rule::Kind::kJson,
              .text = schema.present() ? schema.json() : "{}",
              .origin = schema.name()};
    spend_bytes(rule.text.size());
    return rule;
  }

  Rule text_without(Strings excluded, const Strings& ends) {
    excluded.insert(excluded.end(), ends.begin(), ends.end());
    for (const std::string& text : excluded) spend_bytes(text.size());
    return {.kind = Rule::Kind::kFreeText, .excluded = std::move(excluded)};
  }

  // A special token's spelling stands for that token, since tags are a model's own markers.
  Rule literal(std::string_view text) {
    spend_bytes(text.size());
    std::vector<Rule> parts;
    for (const Token token : tokenizer_.encode(text, {.add_special_tokens = false})) {
      const std::size_t at =
          tokenizer_.is_special(token) ? text.find(tokenizer_.bytes(token)) : text.npos;
      if (at == text.npos) continue;
      if (at > 0)
        parts.push_back({.kind = Rule::Kind::kText, .text = std::string(text.substr(0, at))});
      parts.push_back({.kind = Rule::Kind::kToken, .token = token});
      text.remove_prefix(at + tokenizer_.bytes(token).size());
    }
    if (!text.empty()) parts.push_back({.kind = Rule::Kind::kText, .text = std::string(text)});
    return in_turn(std::move(parts));
  }

  void spend(const Field& field, std::size_t rules) {
    const Field source = field.first_of({"pattern", "grammar"});
    spend_bytes(rules * sizeof(Rule) + (source.is_string() ? source.string().size() : 0));
  }

  void spend_bytes(std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= kMaxTagBytes) return;
    throw bad_request("", fmt::format("The structural tag is past the limit of {} bytes once its "
                                      "repeated parts are written out.",
                                      kMaxTagBytes));
  }

  const Tokenizer& tokenizer_;
  std::size_t bytes_ = 0;
};

}  // namespace

Rule read_structural_tag(const Field& field, const Tokenizer& tokenizer) {
  if (!field.is_string()) return TagReader(tokenizer).root(field);
  const std::string_view text = field.string(kMaxSchemaBytes);
  try {
    return TagReader(tokenizer).root(JsonBody(text).root());
  } catch (const ApiError& error) {
    throw bad_request(field.name(), fmt::format("In '{}': {}", field.name(), error.what()));
  }
}

}  // namespace oriel
