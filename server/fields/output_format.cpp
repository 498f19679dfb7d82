#include "server/fields/output_format.h"

#include <fmt/core.h>

#include <utility>
#include <vector>

#include "server/api_error.h"
#include "server/fields/structural_tag.h"
#include "server/fields/words.h"
#include "server/limits.h"

namespace oriel {
namespace {

constexpr std::string_view kAnyObject = R"({"type":"object"})";

OutputFormat read_schema_format(const Field& field, const Tokenizer& /*tokenizer*/) {
  if (!field.is_string()) return {.schema = field.object_json(kMaxSchemaBytes)};
  const std::string_view text = field.string(kMaxSchemaBytes);
  if (!is_json(text)) field.reject("a JSON schema, or the text of one");
  return {.schema = std::string(text)};
}

OutputFormat read_object_switch(const Field& field, const Tokenizer& /*tokenizer*/) {
  return field.boolean(false) ? OutputFormat{.schema = std::string(kAnyObject)} : OutputFormat{};
}

OutputFormat read_regex_format(const Field& field, const Tokenizer& /*tokenizer*/) {
  return {.pattern = regex_rule(std::string(field.string(kMaxSchemaBytes)), field.name())};
}

OutputFormat read_grammar_format(const Field& field, const Tokenizer& /*tokenizer*/) {
  return {.pattern = grammar_rule(std::string(field.string(kMaxSchemaBytes)), field.name())};
}

OutputFormat read_choice_format(const Field& field, const Tokenizer& /*tokenizer*/) {
  std::vector<std::string> choices;
  for (const Field& choice : field.items(kMaxFormatChoices)) choices.emplace_back(choice.string());
  if (choices.empty()) field.reject("a list of at least one string");
  return {.pattern = choice_rule(std::move(choices), field.name())};
}

OutputFormat read_tag_format(const Field& field, const Tokenizer& tokenizer) {
  return {.pattern = read_structural_tag(field, tokenizer)};
}

struct FormatSpelling {
  std::string_view paths;
  OutputFormat (*read)(const Field&, const Tokenizer&);
};

constexpr FormatSpelling kFormatSpellings[] = {
    {"response_format text.format output_config.format output_format", read_typed_format},
    {"structured_outputs.json guided_json json_schema", read_schema_format},
    {"structured_outputs.json_object", read_object_switch},
    {"structured_outputs.regex guided_regex regex", read_regex_format},
    {"structured_outputs.choice guided_choice", read_choice_format},
    {"structured_outputs.grammar guided_grammar ebnf grammar", read_grammar_format},
    {"structured_outputs.structural_tag structural_tag", read_tag_format},
};

Field field_at(const JsonBody& body, std::string_view path) {
  const std::size_t dot = path.find('.');
  return dot == path.npos ? body[path] : body[path.substr(0, dot)][path.substr(dot + 1)];
}

}  // namespace

OutputFormat read_typed_format(const Field& format, const Tokenizer& tokenizer) {
  if (!format.is_set()) return {};
  const std::string_view type =
      format["type"].one_of({"text", "json_object", "json_schema", "structural_tag"});
  if (type == "text") return {};
  if (type == "structural_tag") return read_tag_format(format, tokenizer);
  const Field details = format["json_schema"].present() ? format["json_schema"] : format;
  const Field schema = details["schema"];
  return {.schema = type == "json_object" && !schema.present()
                        ? std::string(kAnyObject)
                        : schema.object_json(kMaxSchemaBytes),
          .description = std::string(details["description"].string_or_empty())};
}

OutputFormat read_output_format(const JsonBody& body, const Tokenizer& tokenizer) {
  OutputFormat chosen;
  std::string_view chosen_path;
  for (const FormatSpelling& spelling : kFormatSpellings) {
    for (const std::string_view path : words_of(spelling.paths)) {
      const Field field = field_at(body, path);
      // llama.cpp's clients send an empty grammar for none.
      if (!field.present() || (field.is_string() && field.is_empty())) continue;
      OutputFormat format = spelling.read(field, tokenizer);
      if (!format.schema && !format.pattern) continue;
      // A schema may come with the same schema, or with a plain request for JSON.
      if (chosen.schema && (format.schema == chosen.schema || format.schema == kAnyObject))
        continue;
      if (!chosen_path.empty() && !(format.schema && chosen.schema == kAnyObject)) {
        throw bad_request(field.name(),
                          fmt::format("'{}' and '{}' both say what the answer must be. Keep one.",
                                      chosen_path, path));
      }
      chosen = std::move(format);
      chosen_path = path;
    }
  }
  return chosen;
}

}  // namespace oriel
