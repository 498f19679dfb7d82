// The part of KeywordReader that reads what a schema says of objects.
#include <algorithm>
#include <set>

#include "text/grammar/keywords.h"

namespace oriel::grammar {
namespace {

// Whether keys that match no declared name or pattern are wanted. JSON Schema allows them unless
// told otherwise, but a model that may invent keys seldom stops.
bool asks_for_other_keys(const Shape& shape) {
  const auto declares = [](const JsonValue* list) {
    return list->parent->key != "if" && !std::ranges::all_of(list->items, &JsonValue::is_false);
  };
  for (const char* name : {"additionalProperties", "unevaluatedProperties", "propertyNames"}) {
    if (!each(shape, name).empty()) return true;
  }
  return shape.constants || (std::ranges::none_of(each(shape, "patternProperties"), declares) &&
                             (std::ranges::none_of(each(shape, "properties"), declares) ||
                              shape.property_count.least > std::ssize(shape.properties)));
}

// Adds to each property's needs all that those need in turn.
void close_needs(Shape& shape, Budget& budget) {
  for (auto& [name, property] : shape.properties) {
    if (property.needs.empty()) continue;
    std::set<std::string_view> found{name};
    for (std::vector<std::string_view> pending{name}; !pending.empty();) {
      const std::vector<std::string_view>& needs = shape.properties.at(pending.back()).needs;
      pending.pop_back();
      budget.spend(100 * (1 + needs.size()));
      for (const std::string_view needed : needs) {
        if (found.insert(needed).second) pending.push_back(needed);
      }
    }
    found.erase(name);
    property.needs.assign(found.begin(), found.end());
  }
}

}  // namespace

void KeywordReader::read_objects(Shape& shape) {
  shape.property_count = read_count(shape, "minProperties", "maxProperties");
  Subschemas key_patterns;
  for (const JsonValue* list : each(shape, "patternProperties", JsonValue::Kind::kObject)) {
    key_patterns.insert(key_patterns.end(), list->items.begin(), list->items.end());
    if (key_patterns.size() > kMaxKeyPatterns) {
      refuse(*list, "passes the limit of " + std::to_string(kMaxKeyPatterns) + " patterns");
    }
  }
  const auto declare = [&](std::string_view name, const JsonValue& list) -> Shape::Property& {
    budget_.spend(200 + name.size());
    const auto [entry, added] = shape.properties.try_emplace(name);
    if (shape.properties.size() > kMaxProperties) {
      refuse(list, "passes the limit of " + std::to_string(kMaxProperties) + " properties");
    }
    if (added) entry->second.value = property_value(shape, name, Match::kSurely);
    return entry->second;
  };
  for (const JsonValue* list : each(shape, "properties", JsonValue::Kind::kObject)) {
    for (const JsonValue* property : list->items) declare(property->key, *list);
  }
  for (const char* keyword : {"dependentRequired", "dependencies"}) {
    for (const JsonValue* list : each(shape, keyword, JsonValue::Kind::kObject)) {
      for (const JsonValue* entry : list->items) {
        if (!lists_names(*entry) && list->key == "dependencies") continue;
        // Draft 3 has one name where later drafts have a list.
        for (const JsonValue* name :
             entry->is(JsonValue::Kind::kArray) ? entry->items : Subschemas{entry}) {
          check_kind(*name, JsonValue::Kind::kString);
          declare(name->text, *list);
          declare(entry->key, *list).needs.emplace_back(name->text);
          shape.dependencies = list;
        }
      }
    }
  }
  close_needs(shape, budget_);
  for (const JsonValue* list : each(shape, "required", JsonValue::Kind::kArray)) {
    for (const JsonValue* name : list->items) {
      check_kind(*name, JsonValue::Kind::kString);
      budget_.spend(50 * declare(name->text, *list).needs.size());
      shape.require(name->text);
    }
  }
  if (const Subschemas names = each(shape, "propertyNames"); !names.empty()) {
    shape.key_names = value_of_(names);
  }
  shape.has_key_patterns = !key_patterns.empty();
  read_other_keys(shape, key_patterns);
}

ValueId KeywordReader::property_value(const Shape& shape, std::string_view name, Match match) {
  const Match reverse = match == Match::kSurely ? Match::kPossibly : Match::kSurely;
  Subschemas all;
  for (const JsonValue* source : shape.sources) {
    budget_.spend(100 + name.size());
    const JsonValue* const properties = source->find("properties");
    const JsonValue* const declared = properties != nullptr ? properties->find(name) : nullptr;
    if (declared != nullptr) all.push_back(declared);
    bool additional = declared == nullptr;
    if (const JsonValue* patterns = source->find("patternProperties")) {
      for (const JsonValue* entry : patterns->items) {
        budget_.spend(10 * name.size());
        if (pattern(entry->key, *entry, reverse).accepts(name)) all.push_back(entry);
        if (pattern(entry->key, *entry, match).accepts(name)) additional = false;
      }
    }
    const JsonValue* const rest = keyword_of(*source, "additionalProperties");
    if (additional && rest != nullptr) all.push_back(rest);
  }
  return value_of_(all);
}

// There is one kind of key for each set of the patterns that some key matches.
void KeywordReader::read_other_keys(Shape& shape, const Subschemas& key_patterns) {
  const Subschemas rests = each(shape, "additionalProperties");
  const bool asked =
      asks_for_other_keys(shape) && std::ranges::none_of(rests, &JsonValue::is_false);
  if (!asked && key_patterns.empty()) return;
  std::vector<std::string> declared;
  declared.reserve(shape.properties.size());
  for (const auto& [name, property] : shape.properties) declared.emplace_back(name);
  std::vector<std::pair<Automaton, Subschemas>> kinds;
  kinds.emplace_back(complement(one_of(declared, budget_)), Subschemas());
  for (const JsonValue* entry : key_patterns) {
    const Automaton& inside = pattern(entry->key, *entry, Match::kSurely);
    const Automaton outside = complement(pattern(entry->key, *entry, Match::kPossibly));
    for (std::size_t i = kinds.size(); i-- > 0;) {
      std::pair matching{both(kinds[i].first, inside, budget_), kinds[i].second};
      matching.second.push_back(entry);
      kinds[i].first = both(kinds[i].first, outside, budget_);
      kinds.push_back(std::move(matching));
    }
    std::erase_if(kinds, [](const auto& kind) { return kind.first.states.empty(); });
    if (kinds.size() > kMaxKeyKinds) {
      refuse(*entry->parent,
             "has patterns that overlap in more than " + std::to_string(kMaxKeyKinds) + " ways");
    }
  }
  for (auto& [keys, patterns] : kinds) {
    Subschemas all = patterns;
    for (const JsonValue* rest : rests) {
      const auto beside = [&](const JsonValue* entry) {
        return entry->parent->parent == rest->parent;
      };
      if (std::ranges::none_of(patterns, beside)) all.push_back(rest);
    }
    if ((patterns.empty() && !asked) || std::ranges::any_of(all, &JsonValue::is_false)) continue;
    shape.other_keys.push_back({keep({std::move(keys)}), value_of_(all)});
  }
}

}  // namespace oriel::grammar
