#include "text/grammar/keywords.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "text/grammar/formats.h"
#include "text/json_string.h"

namespace oriel::grammar {
namespace {

using JsonKind = JsonValue::Kind;

// The types that each of these keywords bears on.
constexpr std::pair<std::string_view, unsigned> kUnenforceable[] = {
    {"$dynamicRef", kAllTypes},
    {"$recursiveRef", kAllTypes},
    {"contains", kArrayType},
    {"dependencies", kObjectType},
    {"dependentRequired", kObjectType},
    {"dependentSchemas", kObjectType},
    {"if", kAllTypes},
    {"not", kAllTypes},
    {"unevaluatedItems", kArrayType},
    {"unevaluatedProperties", kObjectType}};

constexpr std::pair<std::string_view, unsigned> kTypeNames[] = {
    {"null", kNullType},      {"boolean", kBooleanType}, {"integer", kIntegerType},
    {"number", kNumberTypes}, {"string", kStringType},   {"array", kArrayType},
    {"object", kObjectType}};

const JsonValue& of_kind(const JsonValue* value, JsonKind kind) {
  constexpr const char* kNames[] = {"null",     "true or false", "a number",
                                    "a string", "an array",      "an object"};
  if (!value->is(kind)) refuse(*value, std::string("must be ") + kNames[static_cast<int>(kind)]);
  return *value;
}

// Clients write null for a keyword that they have not set.
const JsonValue* keyword_of(const JsonValue& source, std::string_view name) {
  const JsonValue* const keyword = source.find(name);
  return keyword != nullptr && !keyword->is(JsonKind::kNull) ? keyword : nullptr;
}

Subschemas each(const Shape& shape, std::string_view name, std::optional<JsonKind> kind = {}) {
  Subschemas found;
  for (const JsonValue* source : shape.sources) {
    if (const JsonValue* keyword = keyword_of(*source, name)) {
      found.push_back(kind ? &of_kind(keyword, *kind) : keyword);
    }
  }
  return found;
}

bool is_set(const JsonValue& source, std::string_view flag) {
  const JsonValue* const keyword = source.find(flag);
  return keyword != nullptr && keyword->is(JsonKind::kBoolean) && !keyword->is_false();
}

bool allows_anything(const JsonValue& schema) {
  return schema.is(JsonKind::kObject) ? schema.items.empty()
                                      : schema.is(JsonKind::kBoolean) && !schema.is_false();
}

unsigned named_type(const JsonValue& name) {
  for (const auto& [known, types] : kTypeNames) {
    if (name.is(JsonKind::kString) && name.text == known) return types;
  }
  refuse(name, "must name a JSON type: null, boolean, integer, number, string, array or object");
}

void read_types(Shape& shape) {
  for (const JsonValue* type : each(shape, "type")) {
    unsigned types = is_set(*type->parent, "nullable") ? unsigned{kNullType} : 0;
    for (const JsonValue* name : type->is(JsonKind::kArray) ? type->items : Subschemas{type}) {
      types |= named_type(*name);
    }
    shape.types &= types;
  }
  for (const auto& [name, types] : kUnenforceable) {
    for (const JsonValue* keyword : each(shape, name)) {
      if (name == "not" && allows_anything(*keyword)) shape.types = 0;
      const bool idle = name.starts_with("unevaluated") ? allows_anything(*keyword)
                                                        : name == "not" && keyword->is_false();
      if (!idle && (shape.types & types) != 0) refuse(*keyword, "cannot be enforced; remove it");
    }
  }
}

Count read_count(const Shape& shape, std::string_view least, std::string_view most) {
  const auto value = [](const JsonValue* keyword) {
    if (keyword->number < 0 || keyword->number != std::floor(keyword->number)) {
      refuse(*keyword, "must be a whole number, 0 or more");
    }
    return static_cast<int>(std::min<long double>(keyword->number, kNoLimit));
  };
  Count count;
  for (const JsonValue* keyword : each(shape, least, JsonKind::kNumber)) {
    count.least = std::max(count.least, value(keyword));
    if (count.least > kMaxLeast) {
      refuse(*keyword, "is above the limit of " + std::to_string(kMaxLeast));
    }
  }
  for (const JsonValue* keyword : each(shape, most, JsonKind::kNumber)) {
    count.most = std::min(count.most, value(keyword));
  }
  return count;
}

// The tightest of the bounds, as an upper one: `sign` is -1 for lower bounds.
long double read_bound(const Shape& shape, std::string_view name, std::string_view exclusive,
                       int sign) {
  long double tightest = HUGE_VALL;
  const auto apply = [&](const JsonValue& keyword, bool strict) {
    long double bound = sign * of_kind(&keyword, JsonKind::kNumber).number;
    // An integer beyond 64 bits was rounded to a double when it was read.
    if (keyword.text.find_first_of(".eE") == std::string::npos &&
        (keyword.number >= 0x1p64L ||
         (keyword.number <= -0x1p63L && keyword.text != "-9223372036854775808"))) {
      bound = std::nextafter(static_cast<double>(bound), -HUGE_VAL);
    }
    tightest = std::min(tightest, strict ? std::nextafter(bound, -HUGE_VALL) : bound);
  };
  // In draft 4 and OpenAPI 3.0, the exclusive keyword is a flag on the other.
  for (const JsonValue* bound : each(shape, name)) apply(*bound, is_set(*bound->parent, exclusive));
  for (const JsonValue* bound : each(shape, exclusive)) {
    if (!bound->is(JsonKind::kBoolean)) apply(*bound, true);
  }
  return sign * tightest;
}

}  // namespace

void refuse(const JsonValue& keyword, std::string_view why) {
  if (keyword.parent == nullptr) throw Error("the schema " + std::string(why));
  const bool in_list = keyword.parent->is(JsonKind::kArray);
  throw Error((in_list ? "item " : "") + json_escaped(keyword.key) + " at " +
              keyword.parent->place() + " " + std::string(why));
}

void KeywordReader::read(Shape& shape) {
  budget_.spend(1000 * (shape.sources.size() + 1));
  // These may be long, and are read again for every shape that has them.
  for (const char* name : {"type", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
    for (const JsonValue* keyword : each(shape, name)) {
      budget_.spend(20 * keyword->items.size() + 4 * keyword->text.size());
    }
  }
  read_types(shape);
  read_constants(shape);
  if ((shape.types & kNumberTypes) != 0) read_numbers(shape);
  if ((shape.types & kStringType) != 0) read_strings(shape);
  if ((shape.types & kArrayType) != 0) read_arrays(shape);
  if ((shape.types & kObjectType) != 0) read_objects(shape);
}

void KeywordReader::read_constants(Shape& shape) {
  const auto keep = [&](const Subschemas& values) {
    std::map<std::string, const JsonValue*> kept;
    for (const JsonValue* value : values) {
      std::string form = value->canonical();
      budget_.spend(200 + 10 * form.size());
      if (!shape.constants || shape.constants->contains(form)) kept.emplace(std::move(form), value);
    }
    shape.constants = std::move(kept);
  };
  for (const JsonValue* values : each(shape, "enum", JsonKind::kArray)) keep(values->items);
  for (const JsonValue* source : shape.sources) {
    if (const JsonValue* value = source->find("const")) keep({value});
  }
}

void KeywordReader::read_numbers(Shape& shape) {
  NumberRange& range = shape.range;
  range.least = read_bound(shape, "minimum", "exclusiveMinimum", -1);
  range.most = read_bound(shape, "maximum", "exclusiveMaximum", 1);
  const Subschemas divisors = each(shape, "multipleOf", JsonKind::kNumber);
  for (const JsonValue* divisor : divisors) {
    const long double n = divisor->number;
    if (n >= 1 && n <= kMaxStates && n == std::floor(n)) {
      range.multiple_of =
          std::lcm(std::max<std::int64_t>(range.multiple_of, 1), static_cast<std::int64_t>(n));
      shape.types &= ~kFractionType;
      if (range.multiple_of <= std::int64_t{kMaxStates}) continue;
    }
    refuse(*divisor,
           "can be enforced only for whole numbers from 1 to " + std::to_string(kMaxStates));
  }
  if (shape.constants) return;

  static const Automaton any_real = [] {
    Budget own;
    return real_automaton({}, own);
  }();
  const bool real = (shape.types & kFractionType) != 0;
  const auto [entry, added] = numbers_.try_emplace({range, real});
  shape.numbers = &entry->second;
  try {
    if (added && !real) entry->second = {integer_automaton(range, budget_), {.most = kMaxDigits}};
    if (added && real) {
      entry->second = {range == NumberRange{} ? any_real : real_automaton(range, budget_)};
    }
  } catch (const Error& error) {
    if (divisors.empty()) throw;
    refuse(*divisors[0], std::string("cannot be enforced: ") + error.what());
  }
}

const Automaton& KeywordReader::pattern(const std::string& text, const JsonValue& keyword,
                                        Match match) {
  budget_.spend(100 + text.size());
  const auto [entry, added] = patterns_.try_emplace({text, match});
  try {
    if (added) entry->second = search_automaton(text, budget_, match);
  } catch (const Error& error) {
    refuse(keyword, std::string("cannot be enforced: ") + error.what());
  }
  return entry->second;
}

void KeywordReader::read_strings(Shape& shape) {
  Count length = read_count(shape, "minLength", "maxLength");
  std::vector<const Automaton*> parts;
  const Subschemas patterns = each(shape, "pattern", JsonKind::kString);
  for (const JsonValue* text : patterns)
    parts.push_back(&pattern(text->text, *text, Match::kSurely));
  for (const JsonValue* name : each(shape, "format", JsonKind::kString)) {
    if (const Language* format = find_format(name->text)) {
      parts.push_back(&format->automaton);
      length.most = std::min(length.most, format->length.most);
    } else if (patterns.empty() && !shape.constants) {  // Either says what the format means.
      refuse(*name,
             "is " + json_quoted(name->text) + ", which is not known; give a pattern instead");
    }
  }
  const auto [entry, added] = strings_.try_emplace({parts, length.least, length.most});
  shape.strings = &entry->second;
  if (!added) return;
  entry->second = {any_string(), length};
  try {
    for (const Automaton* part : parts) {
      entry->second.automaton = both(entry->second.automaton, *part, budget_);
    }
  } catch (const Error& error) {
    if (patterns.empty()) throw;
    refuse(*patterns.back(), std::string("cannot be enforced: ") + error.what());
  }
}

void KeywordReader::read_arrays(Shape& shape) {
  shape.item_count = read_count(shape, "minItems", "maxItems");
  struct Layout {
    const JsonValue* prefix;
    const JsonValue* rest;
  };
  std::vector<Layout> layouts;
  std::size_t longest = 0;
  for (const JsonValue* source : shape.sources) {
    if (is_set(*source, "uniqueItems") && shape.item_count.most > 1) {
      refuse(*source->find("uniqueItems"), "cannot be enforced; remove it");
    }
    Layout layout{keyword_of(*source, "prefixItems"), keyword_of(*source, "items")};
    if (layout.prefix == nullptr && layout.rest != nullptr && layout.rest->is(JsonKind::kArray)) {
      layout = {layout.rest, keyword_of(*source, "additionalItems")};  // As draft 7 has it.
    }
    if (layout.prefix != nullptr) {
      longest = std::max(longest, of_kind(layout.prefix, JsonKind::kArray).items.size());
    }
    layouts.push_back(layout);
  }
  for (std::size_t i = 0; i <= longest; ++i) {
    budget_.spend(10 * layouts.size());
    Subschemas all;
    for (const auto [prefix, rest] : layouts) {
      const JsonValue* item =
          prefix != nullptr && i < prefix->items.size() ? prefix->items[i] : rest;
      if (item != nullptr) all.push_back(item);
    }
    shape.items.push_back(value_of_(all));
  }
}

void KeywordReader::read_objects(Shape& shape) {
  shape.property_count = read_count(shape, "minProperties", "maxProperties");
  Subschemas key_patterns;
  for (const JsonValue* list : each(shape, "patternProperties", JsonKind::kObject)) {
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
    if (added) {
      entry->second.value = property_value(shape, name);
      shape.property_order.push_back(name);
    }
    return entry->second;
  };
  for (const JsonValue* list : each(shape, "properties", JsonKind::kObject)) {
    for (const JsonValue* property : list->items) declare(property->key, *list);
  }
  for (const JsonValue* list : each(shape, "required", JsonKind::kArray)) {
    for (const JsonValue* name : list->items) {
      declare(of_kind(name, JsonKind::kString).text, *list).required = true;
    }
  }
  if (const Subschemas names = each(shape, "propertyNames"); !names.empty()) {
    shape.key_names = value_of_(names);
  }
  shape.has_key_patterns = !key_patterns.empty();
  read_other_keys(shape, key_patterns);
}

ValueId KeywordReader::property_value(const Shape& shape, std::string_view name) {
  Subschemas all;
  for (const JsonValue* source : shape.sources) {
    budget_.spend(100 + name.size());
    const JsonValue* const properties = source->find("properties");
    const JsonValue* const declared = properties != nullptr ? properties->find(name) : nullptr;
    if (declared != nullptr) all.push_back(declared);
    bool additional = declared == nullptr;
    if (const JsonValue* patterns = source->find("patternProperties")) {
      for (const JsonValue* entry : patterns->items) {
        if (pattern(entry->key, *entry, Match::kPossibly).accepts(name)) all.push_back(entry);
        if (pattern(entry->key, *entry, Match::kSurely).accepts(name)) additional = false;
      }
    }
    const JsonValue* const rest = keyword_of(*source, "additionalProperties");
    if (additional && rest != nullptr) all.push_back(rest);
  }
  return value_of_(all);
}

// There is one kind of key for each set of the patterns that a key could match.
void KeywordReader::read_other_keys(Shape& shape, const Subschemas& key_patterns) {
  for (unsigned matched = 0; matched < 1U << key_patterns.size(); ++matched) {
    Subschemas all;
    for (std::size_t i = 0; i < key_patterns.size(); ++i) {
      if ((matched >> i & 1) != 0) all.push_back(key_patterns[i]);
    }
    const Subschemas patterns = all;
    for (const JsonValue* rest : each(shape, "additionalProperties")) {
      const auto beside = [&](const JsonValue* entry) {
        return entry->parent->parent == rest->parent;
      };
      if (std::ranges::none_of(patterns, beside)) all.push_back(rest);
    }
    if (std::ranges::any_of(all, &JsonValue::is_false)) continue;

    const std::vector<std::string> declared(shape.property_order.begin(),
                                            shape.property_order.end());
    Automaton keys = complement(one_of(declared, budget_));
    for (std::size_t i = 0; i < key_patterns.size(); ++i) {
      const JsonValue& entry = *key_patterns[i];
      keys = both(keys,
                  (matched >> i & 1) != 0 ? pattern(entry.key, entry, Match::kSurely)
                                          : complement(pattern(entry.key, entry, Match::kPossibly)),
                  budget_);
    }
    // GCC 12 destroys a struct in bare inner braces twice, if what follows it throws.
    if (!keys.states.empty())
      shape.other_keys.push_back({Language{std::move(keys)}, value_of_(all)});
  }
}

}  // namespace oriel::grammar
