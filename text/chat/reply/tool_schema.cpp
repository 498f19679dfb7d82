#include "text/chat/reply/tool_schema.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "config/error.h"
#include "config/trimmed.h"

namespace oriel::reply {
namespace {

using Schema = nlohmann::json;

constexpr std::size_t kDeepestSchema = 256;
constexpr int kLongestReferenceChain = 32;

std::size_t nesting_of(std::string_view json) {
  std::size_t depth = 0;
  std::size_t deepest = 0;
  for (std::size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') {
      for (++at; at < json.size() && json[at] != '"'; ++at) at += json[at] == '\\' ? 1 : 0;
    } else if (json[at] == '{' || json[at] == '[') {
      deepest = std::max(deepest, ++depth);
    } else if ((json[at] == '}' || json[at] == ']') && depth > 0) {
      --depth;
    }
  }
  return deepest;
}

const Schema* schema_member(const Schema& schema, const char* key) {
  const auto found = schema.find(key);
  return found == schema.end() ? nullptr : &*found;
}

// The pointer in a schema's $ref, if that leads to somewhere in `root`.
std::optional<Schema::json_pointer> local_reference(const Schema& root, const Schema& schema) {
  const Schema* reference = schema_member(schema, "$ref");
  if (reference == nullptr || !reference->is_string()) return std::nullopt;
  const auto& text = reference->get_ref<const std::string&>();
  if (!text.starts_with('#')) return std::nullopt;
  try {
    Schema::json_pointer pointer(text.substr(1));
    if (root.contains(pointer)) return pointer;
    return std::nullopt;
  } catch (const Schema::exception&) {
    return std::nullopt;
  }
}

bool is_annotation(std::string_view keyword) {
  constexpr std::array<std::string_view, 13> kAnnotations{
      "$comment",    "$defs",    "$id",      "$schema", "default", "definitions", "deprecated",
      "description", "examples", "readOnly", "strict",  "title",   "writeOnly"};
  return std::ranges::count(kAnnotations, keyword) > 0 || keyword.starts_with("x-");
}

unsigned type_named(const Schema& name) {
  if (name == "string") return Types::kString;
  if (name == "integer") return Types::kInteger;
  if (name == "number") return Types::kInteger | Types::kFraction;
  if (name == "boolean") return Types::kBoolean;
  if (name == "null") return Types::kNull;
  if (name == "array") return Types::kArray;
  if (name == "object") return Types::kObject;
  return Types::kAny;
}

unsigned type_of_value(const Schema& value) {
  if (value.is_boolean()) return value == true ? Types::kTrue : Types::kFalse;
  return type_named(value.type_name());
}

class TypeFinder {
 public:
  explicit TypeFinder(const Schema& root) : root_(root) {}

  Types of(const Schema& schema, int depth = 0) {
    if (!schema.is_object()) return {.unsure = schema != true};
    if (depth > kLongestReferenceChain) return {.restricted = true, .unsure = true};
    // A schema that leads back to itself adds nothing there.
    const auto [known, is_new] = known_.try_emplace(&schema, Types{.bits = 0});
    if (!is_new) return known->second;

    Types types;
    for (auto entry = schema.begin(); entry != schema.end(); ++entry) {
      Types allowed = of_keyword(schema, entry.key(), *entry, depth);
      if (entry.key() == "type" && is_nullable(schema)) allowed.bits |= Types::kNull;
      types.bits &= allowed.bits;
      types.restricted |= allowed.restricted;
      types.unsure |= allowed.unsure;
    }
    return known->second = types;
  }

 private:
  // OpenAPI's way to add null to a type. The arguments as a whole are an object all the same.
  [[nodiscard]] bool is_nullable(const Schema& schema) const {
    const Schema* nullable = schema_member(schema, "nullable");
    return &schema != &root_ && nullable != nullptr && *nullable == true;
  }

  Types of_keyword(const Schema& schema, std::string_view keyword, const Schema& value, int depth) {
    if (keyword == "const") return {type_of_value(value), true};
    if (keyword == "type" && !value.is_array()) return {type_named(value)};
    if (keyword == "$ref") {
      const auto pointer = local_reference(root_, schema);
      return pointer ? of(root_.at(*pointer), depth + 1)
                     : Types{.restricted = true, .unsure = true};
    }
    const bool all = keyword == "allOf";
    const bool some = keyword == "anyOf" || keyword == "oneOf";
    if (!value.is_array() || !(all || some || keyword == "type" || keyword == "enum")) {
      return {.restricted = !is_annotation(keyword), .unsure = keyword == "not" || keyword == "if"};
    }
    Types types{.bits = all ? unsigned{Types::kAny} : 0U, .restricted = keyword == "enum"};
    for (const Schema& item : value) {
      const Types part = all || some
                             ? of(item, depth + 1)
                             : Types{keyword == "type" ? type_named(item) : type_of_value(item)};
      const bool overlaps = types.has(part.bits & (Types::kBoolean | Types::kNull));
      types.unsure |= part.unsure || (keyword == "oneOf" && overlaps);
      types.bits = all ? types.bits & part.bits : types.bits | part.bits;
      types.restricted |= part.restricted;
    }
    return types;
  }

  const Schema& root_;
  std::map<const Schema*, Types> known_;
};

std::string joint_keyword_of(const Schema& object) {
  constexpr std::array<std::string_view, 5> kSeparate{"$ref", "additionalProperties", "properties",
                                                      "required", "type"};
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    if (!is_annotation(entry.key()) && std::ranges::count(kSeparate, entry.key()) == 0) {
      return entry.key();
    }
  }
  return {};
}

}  // namespace

Parameters Parameters::of(std::string_view schema) {
  Parameters parameters;
  const Schema root = Schema::parse(schema, nullptr, false);
  if (!root.is_object()) return parameters;

  const Schema* object = &root;
  Schema::json_pointer at;
  for (int step = 0; step < kLongestReferenceChain && !object->contains("properties"); ++step) {
    const auto pointer = local_reference(root, *object);
    if (!pointer || !root.at(*pointer).is_object()) break;
    if (object->contains("required") || object->contains("additionalProperties")) break;
    if (parameters.joint_keyword.empty()) parameters.joint_keyword = joint_keyword_of(*object);
    at = *pointer;
    object = &root.at(at);
  }
  if (parameters.joint_keyword.empty()) parameters.joint_keyword = joint_keyword_of(*object);
  if (object->contains("$ref")) parameters.joint_keyword = "$ref";

  TypeFinder finder(root);
  if (const Schema* named = schema_member(*object, "properties"); named && named->is_object()) {
    for (auto entry = named->begin(); entry != named->end(); ++entry) {
      parameters.declared[entry.key()] = {finder.of(*entry),
                                          (at / "properties" / entry.key()).to_string()};
    }
  }
  const Schema* others = schema_member(*object, "additionalProperties");
  parameters.takes_others = others == nullptr ? parameters.declared.empty() : *others != false;
  if (others != nullptr) {
    parameters.others = {finder.of(*others), (at / "additionalProperties").to_string()};
  }
  if (const Schema* names = schema_member(*object, "required"); names && names->is_array()) {
    for (const Schema& name : *names) {
      if (!name.is_string()) continue;
      const auto entry =
          parameters.declared.try_emplace(name.get<std::string>(), parameters.others);
      entry.first->second.required = true;
    }
  }
  return parameters;
}

std::string object_schema(std::string_view schema, const std::string& origin) {
  if (trimmed(schema).empty()) {
    return R"({"type":"object","properties":{},"additionalProperties":false})";
  }
  if (nesting_of(schema) > kDeepestSchema) {
    throw Error(origin + " nest more than " + std::to_string(kDeepestSchema) + " levels deep");
  }
  const Schema root = Schema::parse(schema, nullptr, false);
  if (!root.is_object()) throw Error(origin + " must be a JSON schema, given as an object");
  const unsigned types = TypeFinder(root).of(root).bits;
  if (types == Types::kObject) return std::string(schema);
  if (root.contains("type") || (types & Types::kObject) == 0) {
    throw Error(origin + R"( must have "type": "object")");
  }
  return std::string(R"({"type":"object")")
      .append(root.empty() ? "" : ",")
      .append(schema.substr(schema.find('{') + 1));
}

std::optional<std::string> json_unquoted(std::string_view json) {
  if (!json.starts_with('"')) return std::nullopt;
  const Schema value = Schema::parse(json, nullptr, false);
  if (!value.is_string()) return std::nullopt;
  return value.get<std::string>();
}

}  // namespace oriel::reply
