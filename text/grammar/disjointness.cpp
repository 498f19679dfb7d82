// The part of Schema that sees quickly when two shapes have nothing in common, as most branches of
// a oneOf do. One then need not be taken from the other.
#include <algorithm>

#include "text/grammar/schema.h"

namespace oriel::grammar {
namespace {

constexpr int kDisjointDepth = 3;

}  // namespace

// Whether the value is never this constant. False if in doubt.
bool Schema::lacks(ValueId value, const JsonValue& constant) {
  read_shapes();
  return std::ranges::all_of(values_[value].options, [&](const Option& option) {
    return lacks(shapes_[option.shape], constant);
  });
}

bool Schema::lacks(const Shape& shape, const JsonValue& constant) {
  budget_.spend(100 + 10 * constant.text.size());
  if ((shape.types & type_of(constant)) == 0) return true;
  if (shape.constants) {
    const std::string form = constant.canonical();
    budget_.spend(10 * form.size());
    if (!shape.constants->contains(form)) return true;
  }
  if (constant.is(JsonValue::Kind::kNumber)) {
    return constant.number < shape.range.least || constant.number > shape.range.most;
  }
  if (constant.is(JsonValue::Kind::kString)) {
    return !each(shape, "pattern").empty() &&
           !reader_.possible_strings(shape).accepts(constant.text);
  }
  if (!constant.is(JsonValue::Kind::kArray)) return false;
  for (std::size_t i = 0; i < constant.items.size(); ++i) {
    if (lacks(item_at(shape, i), *constant.items[i])) return true;
  }
  return !shape.item_count.holds(std::ssize(constant.items));
}

bool Schema::disjoint(ValueId written, ValueId other, int depth) {
  read_shapes();
  for (const Option& left : values_[written].options) {
    for (const Option& right : values_[other].options) {
      if (!disjoint(shapes_[left.shape], shapes_[right.shape], depth + 1)) return false;
    }
  }
  return true;
}

// Whether nothing that `written` allows is valid under the sources of `other`. False if in doubt.
bool Schema::disjoint(const Shape& written, const Shape& other, int depth) {
  budget_.spend(20 + 20 * ((written.constants ? written.constants->size() : 0) +
                           (other.constants ? other.constants->size() : 0)));
  if (written.constants && std::ranges::all_of(*written.constants, [&](const auto& entry) {
        return lacks(other, *entry.second) || lacks(written, *entry.second);
      })) {
    return true;
  }
  const auto is_lacked = [&](const auto& entry) { return lacks(written, *entry.second); };
  if (other.constants && std::ranges::all_of(*other.constants, is_lacked)) return true;
  const unsigned shared = types_in(written) & types_in(other);
  const auto apart = [&](unsigned types, auto test) { return (shared & types) == 0 || test(); };
  const bool deeper = depth < kDisjointDepth;
  const auto cannot_have = [&](const auto& entry) {
    budget_.spend(20 + entry.first.size());
    if (!entry.second.required) return false;
    const auto declared = written.properties.find(entry.first);
    if (declared == written.properties.end())
      return other_keys_with(written, entry.first) == nullptr;
    return disjoint(declared->second.value,
                    reader_.property_value(other, entry.first, Match::kPossibly), depth);
  };
  const auto must_have = [&](const auto& entry) {
    budget_.spend(20);
    return entry.second.required &&
           disjoint(entry.second.value,
                    reader_.property_value(other, entry.first, Match::kPossibly), depth);
  };
  return (shared & (kNullType | kBooleanType)) == 0 &&
         apart(kNumberTypes,
               [&] {
                 return written.range.most < other.range.least ||
                        other.range.most < written.range.least;
               }) &&
         apart(kStringType,
               [&] {
                 return !written.strings->length.overlaps(
                     read_count(other, "minLength", "maxLength"));
               }) &&
         apart(kArrayType,
               [&] {
                 return !written.item_count.overlaps(other.item_count) ||
                        (deeper && written.item_count.least + other.item_count.least > 0 &&
                         disjoint(written.items[0], other.items[0], depth));
               }) &&
         apart(kObjectType, [&] {
           return deeper && (std::ranges::any_of(other.properties, cannot_have) ||
                             std::ranges::any_of(written.properties, must_have));
         });
}

}  // namespace oriel::grammar
