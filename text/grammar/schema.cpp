#include "text/grammar/schema.h"

#include <algorithm>
#include <charconv>
#include <unordered_set>

#include "text/json_string.h"

namespace oriel::grammar {
namespace {

std::vector<int> ids_of(const Subschemas& subschemas) {
  std::vector<int> ids;
  ids.reserve(subschemas.size());
  for (const JsonValue* subschema : subschemas) ids.push_back(subschema->id);
  return ids;
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* const digits = text.data() + i + 1;
    unsigned byte = 0;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      result += static_cast<char>(byte);
      i += 2;
    } else {
      result += text[i];
    }
  }
  return result;
}

// Whether it says nothing but through its combinators. Leaving such a subschema out of a shape's
// sources lets every $ref to one definition share a shape.
bool only_refers(const JsonValue& schema) {
  constexpr std::string_view kSilent[] = {"$ref",        "allOf",   "anyOf",
                                          "oneOf",       "$defs",   "title",
                                          "description", "default", "discriminator"};
  return std::ranges::all_of(schema.items, [&](const JsonValue* keyword) {
    return std::ranges::find(kSilent, keyword->key) != std::end(kSilent);
  });
}

}  // namespace

Schema::Schema(std::string_view text, Budget& budget)
    : budget_(budget),
      tree_(parse_json_tree(text)),
      reader_([this](const Subschemas& all) { return value_of(all); }, budget) {
  budget_.spend(text.size() + 200 * tree_.size());
}

ValueId Schema::value_at(std::string_view pointer) {
  const JsonValue* const root =
      tree_[0].at_pointer(pointer.substr(pointer.starts_with('#') ? 1 : 0));
  if (root == nullptr) throw Error("the schema has nothing at " + json_escaped(pointer));
  const std::size_t first = shapes_.size();
  const ValueId value = value_of({root});
  for (std::size_t next = first; next < shapes_.size();) reader_.read(shapes_[next++]);
  settle(first);
  for (const auto& [one_of, branches] : unchecked_one_ofs_) check_exclusive(*one_of, branches);
  unchecked_one_ofs_.clear();
  if (!possible(value)) throw Error("no value can satisfy the schema at " + root->place());
  return value;
}

ValueId Schema::value_of(const Subschemas& all) {
  budget_.spend(100 + 10 * all.size());
  const ValueId value = value_ids_.number(ids_of(all));
  if (value < std::ssize(values_)) return value;
  std::vector<ShapeId>& shapes = values_.emplace_back();
  Alternatives alternatives{{}};
  for (const JsonValue* schema : all)
    alternatives = combine(alternatives, expand(*schema, 0), *schema);
  for (const Subschemas& sources : alternatives) shapes.push_back(shape_of(sources));
  return value;
}

ShapeId Schema::shape_of(const Subschemas& sources) {
  const ShapeId id = shape_ids_.number(ids_of(sources));
  if (id == std::ssize(shapes_)) {
    budget_.spend(2 * sizeof(Shape));
    shapes_.push_back({.sources = sources});
  }
  return id;
}

Schema::Alternatives Schema::combine(const Alternatives& left, const Alternatives& right,
                                     const JsonValue& where) {
  if (left.size() * right.size() > kMaxAlternatives) {
    refuse(where, "passes the limit of " + std::to_string(kMaxAlternatives) + " alternatives");
  }
  Alternatives result;
  for (const Subschemas& first : left) {
    const std::unordered_set<const JsonValue*> known(first.begin(), first.end());
    budget_.spend(40 * first.size());
    for (const Subschemas& second : right) {
      budget_.spend(100 + 20 * (first.size() + second.size()));
      Subschemas& all = result.emplace_back(first);
      for (const JsonValue* source : second) {
        if (!known.contains(source)) all.push_back(source);
      }
    }
  }
  return result;
}

const Schema::Alternatives& Schema::expand(const JsonValue& schema, int depth) {
  const auto [entry, added] = expanded_.try_emplace(&schema);
  if (entry->second) return *entry->second;
  if (!added) refuse(schema, "refers to itself with no array or object in between");
  if (depth > kMaxDepth) refuse(schema, "is behind too long a chain of $ref");
  if (schema.is_false()) return entry->second.emplace();
  if (!schema.is(JsonValue::Kind::kObject) && !schema.is(JsonValue::Kind::kBoolean)) {
    refuse(schema, "must be an object, true or false");
  }

  const Alternatives own{only_refers(schema) ? Subschemas{} : Subschemas{&schema}};
  Alternatives result = own;
  const auto branches_of = [&](std::string_view name) {
    const JsonValue* list = schema.find(name);
    if (list != nullptr && list->is(JsonValue::Kind::kNull)) list = nullptr;
    if (list != nullptr && !list->is(JsonValue::Kind::kArray)) refuse(*list, "must be an array");
    return list;
  };
  if (const JsonValue* reference = schema.find("$ref")) {
    result = combine(expand(resolve(*reference), depth + 1), result, *reference);
  }
  if (const JsonValue* list = branches_of("allOf")) {
    for (const JsonValue* part : list->items)
      result = combine(result, expand(*part, depth + 1), *list);
  }
  for (const std::string_view name : {"anyOf", "oneOf"}) {
    const JsonValue* const list = branches_of(name);
    if (list == nullptr) continue;
    Alternatives any;
    std::vector<std::vector<ShapeId>> branches;
    for (const JsonValue* branch : list->items) {
      const Alternatives options = combine(result, expand(*branch, depth + 1), *list);
      any.insert(any.end(), options.begin(), options.end());
      if (any.size() > kMaxAlternatives) break;
      if (name != "oneOf") continue;
      std::vector<ShapeId>& shapes = branches.emplace_back();
      for (const Subschemas& sources : options) shapes.push_back(shape_of(sources));
    }
    result = combine({{}}, any, *list);
    if (name == "oneOf") unchecked_one_ofs_.emplace_back(list, std::move(branches));
  }
  return entry->second.emplace(std::move(result));
}

const JsonValue& Schema::resolve(const JsonValue& reference) const {
  if (!reference.is(JsonValue::Kind::kString) || !reference.text.starts_with('#')) {
    refuse(reference, "must point into this schema, as \"#/$defs/Name\" does");
  }
  // A subschema with an $id of its own is the root for the references inside it.
  const JsonValue* root = reference.parent;
  for (; root->parent != nullptr; root = root->parent) {
    const JsonValue* const id = root->find("$id");
    if (id != nullptr && id->is(JsonValue::Kind::kString) && !id->text.starts_with('#')) break;
  }
  const JsonValue* const target = root->at_pointer(percent_decoded(reference.text).substr(1));
  if (target == nullptr) {
    refuse(reference,
           "is " + json_quoted(reference.text) + ", which is no JSON pointer to anything");
  }
  return *target;
}

}  // namespace oriel::grammar
