// One schema document, as values and shapes (see shape.h). Only what a value reaches is read.
//
// What a shape allows is all valid, but may be less than all that is valid. An object has no keys
// that the schema does not ask for, and what is left when one shape is taken from another is cut
// down to what shapes can say.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>

#include "text/grammar/keywords.h"
#include "text/grammar/numbering.h"
#include "text/grammar/references.h"

namespace oriel::grammar {

class Schema {
 public:
  // `tree` is as parse_json_tree gives it.
  Schema(std::deque<JsonValue> tree, Budget& budget);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  // Throws Error for what cannot be enforced, or if nothing is valid there.
  ValueId value_at(std::string_view pointer);

  [[nodiscard]] const std::vector<ShapeId>& shapes_of(ValueId value) const {
    return *values_[value].shapes;
  }
  [[nodiscard]] const Shape& shape(ShapeId id) const { return shapes_[id]; }
  [[nodiscard]] bool possible(ValueId value) const;
  // Whether the property can be there, with all that it needs.
  [[nodiscard]] bool possible(const Shape& shape, const Shape::Property& property) const;
  // The shape's bounds, cut short before the first item that nothing satisfies.
  [[nodiscard]] Count possible_items(const Shape& shape) const;
  // At most as many as there are of the different values that can be written, and at most `enough`.
  [[nodiscard]] std::int64_t variety(ValueId value, std::int64_t enough, int depth = 0) const;

 private:
  using Alternatives = std::vector<Subschemas>;
  // A shape, less the values that some stand-ins exclude.
  struct Option {
    ShapeId shape = 0;
    Subschemas stand_ins;
  };
  struct Value {
    Subschemas all;
    std::vector<Option> options;
    std::optional<std::vector<ShapeId>> shapes;  // With the exclusions worked out.
    bool refining = false;
  };
  // What a stand-in among the subschemas says: that the value is none of these.
  struct Exclusion {
    std::vector<ValueId> values;
    const JsonValue* keyword = nullptr;  // For errors.
  };

  // In schema.cpp: from subschemas to options.
  ValueId value_of(const Subschemas& all);
  ShapeId shape_of(const Subschemas& sources);
  void read_shapes();
  const Alternatives& expand(const JsonValue& schema, int depth);
  Alternatives expand_choice(const Alternatives& context, const JsonValue& list, int depth);
  Alternatives expand_condition(const Alternatives& context, const JsonValue& condition, int depth);
  Alternatives expand_dependency(const Alternatives& context, const JsonValue& entry, int depth);
  Subschemas negated_by(const JsonValue& schema);
  Alternatives expand_negation(const JsonValue& schema, const JsonValue& keyword, int depth);
  Alternatives combine(const Alternatives& left, const Alternatives& right, const JsonValue& where);
  const JsonValue& stand_in(std::vector<ValueId> excluded, const JsonValue& keyword);
  const JsonValue& made_up(const std::string& json);

  // In exclusion.cpp: from options to shapes.
  const std::vector<ShapeId>& refine(ValueId value, int depth);
  std::vector<ShapeId> refine(const Option& option, int depth);
  class Difference;

  // In disjointness.cpp.
  bool lacks(ValueId value, const JsonValue& constant);
  bool lacks(const Shape& shape, const JsonValue& constant);
  bool disjoint(ValueId written, ValueId other, int depth);
  bool disjoint(const Shape& written, const Shape& other, int depth);

  // In satisfiability.cpp: what shapes allow.
  std::vector<ShapeId> reach(ValueId root);
  void settle(const std::vector<ShapeId>& fresh);
  void apply_key_names(Shape& shape);
  bool empty(const Language& language);
  [[nodiscard]] bool object_possible(const Shape& shape) const;
  void check_counts(const Shape& shape) const;
  [[nodiscard]] std::int64_t variety(const Shape& shape, std::int64_t enough, int depth) const;
  bool holds(ValueId value, const JsonValue& instance);
  bool holds(const Shape& shape, const JsonValue& instance);

  Budget& budget_;
  std::deque<JsonValue> tree_;
  References references_;
  std::list<std::deque<JsonValue>> made_up_;
  int next_id_;  // For a JsonValue that is not in the tree.
  KeywordReader reader_;
  ValueId nothing_ = 0;
  std::map<const JsonValue*, std::optional<Alternatives>> expanded_;  // Unset while in progress.
  Numbering value_ids_;
  std::deque<Value> values_;
  std::map<std::vector<int>, ShapeId> shape_ids_;
  std::deque<Shape> shapes_;
  std::deque<ShapeId> unread_;
  std::set<ShapeId> reached_;
  std::map<std::vector<ValueId>, const JsonValue*> stand_ins_;
  std::map<const JsonValue*, Exclusion> exclusions_;
  std::map<std::pair<ShapeId, Subschemas>, std::vector<ShapeId>> refined_;
  std::map<const Language*, bool> emptiness_;
};

}  // namespace oriel::grammar
