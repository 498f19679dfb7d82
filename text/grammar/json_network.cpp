#include "text/grammar/json_network.h"

#include <algorithm>

#include "config/trimmed.h"
#include "text/json_string.h"

namespace oriel::grammar {
namespace {

Count at_least(int least) { return {.least = least}; }

// The counts that leave room for `more` within `bounds`.
Count room_for(int more, Count bounds) {
  return {.most = bounds.most == kNoLimit ? kNoLimit : bounds.most - more};
}

// Whether a reader would find this very key, with no quotes around it. `<` may open a marker.
bool can_stand_bare(std::string_view key) {
  return !key.empty() && oriel::trimmed(key) == key && key.front() != '\'' &&
         key.find_first_of(":,{}<\"") == std::string_view::npos;
}

}  // namespace

JsonNetwork::JsonNetwork(const Schema& schema, Token delimiter, NetworkBuilder& builder,
                         Budget& budget)
    : schema_(schema), delimiter_(delimiter), builder_(builder), budget_(budget) {}

NodeId JsonNetwork::value(ValueId value, NodeId next) {
  const NodeId start = call(value, next);
  while (!unbuilt_.empty()) {
    const ShapeId id = unbuilt_.back();
    unbuilt_.pop_back();
    const NodeId first = body(schema_.shape(id));
    if (first == kNoNode) throw Error("the model's tool format cannot spell a value that it needs");
    builder_.fill(procedures_[id], first);
  }
  return start;
}

NodeId JsonNetwork::call(ValueId value, NodeId next) {
  NodeId ways = kNoNode;
  for (const ShapeId id : schema_.shapes_of(value)) {
    budget_.spend(20);
    if (!schema_.shape(id).possible()) continue;
    const auto [entry, added] = procedures_.try_emplace(id);
    if (added) {
      entry->second = builder_.placeholder();
      unbuilt_.push_back(id);
    }
    ways = builder_.fork(ways, builder_.call(entry->second, next));
  }
  return ways;
}

NodeId JsonNetwork::body(const Shape& shape) {
  const NodeId done = builder_.leave();
  NodeId ways = constants(shape.possible_constants, done);
  const auto has = [&](unsigned types) { return (shape.possible_types & types) != 0; };
  const auto add = [&](NodeId way) { ways = builder_.fork(ways, way); };
  if (has(kNullType)) add(builder_.literal("null", done));
  if (has(kBooleanType)) add(builder_.one_of({"true", "false"}, done));
  if (has(kNumberTypes)) add(text(*shape.numbers, Role::kNumber, done));
  if (has(kStringType) && quoted()) {
    add(builder_.literal("\"", text(*shape.strings, Role::kString, done)));
  } else if (has(kStringType)) {
    const NodeId close = builder_.token(delimiter_, done);
    add(builder_.token(delimiter_, text(*shape.strings, Role::kString, close)));
  }
  if (has(kArrayType)) add(array(shape, done));
  if (has(kObjectType)) add(object(shape, done));
  return ways;
}

NodeId JsonNetwork::text(const Language& language, Role role, NodeId next) {
  const auto [entry, added] = texts_.try_emplace({&language, role}, -1);
  if (added && role == Role::kNumber) {
    entry->second = builder_.add_number(language);
  } else if (added && quoted()) {
    entry->second = builder_.add_quoted(language);
  } else if (added) {
    std::vector<std::string> spelling{std::string(builder_.tokenizer().bytes(delimiter_))};
    std::erase(spelling, "");
    const Automaton spellable = role == Role::kKey ? search_automaton("^[\\w$.-]+$", budget_)
                                                   : avoiding(spelling, {}, budget_);
    const Language bare{both(language.automaton, spellable, budget_), language.length};
    if (bare.empty(budget_)) throw Error("the model's tool format cannot spell one of its strings");
    entry->second = builder_.add_bare(bare, ByteSet().set(':', role == Role::kKey));
  }
  return builder_.text(entry->second, next);
}

NodeId JsonNetwork::key(std::string_view name, NodeId next) {
  if (quoted()) return builder_.literal(json_escaped(name) + '"', next);
  if (!can_stand_bare(name)) {
    throw Error("the name " + json_quoted(name) + " cannot be written in this model's calls");
  }
  return builder_.literal(std::string(name), next);
}

NodeId JsonNetwork::constants(const Subschemas& values, NodeId next) {
  std::vector<std::string> words;
  std::vector<std::string> bare_strings;
  NodeId ways = kNoNode;
  for (const JsonValue* value : values) {
    if (value->is(JsonValue::Kind::kArray) || value->is(JsonValue::Kind::kObject)) {
      ways = builder_.fork(ways, container(*value, next));
    } else if (!value->is(JsonValue::Kind::kString)) {
      words.push_back(value->text);
    } else if (quoted()) {
      words.push_back(json_quoted(value->text));
    } else {
      bare_strings.push_back(value->text);
    }
  }
  if (!bare_strings.empty()) {
    const NodeId inside =
        builder_.one_of(std::move(bare_strings), builder_.token(delimiter_, next));
    ways = builder_.fork(ways, builder_.token(delimiter_, inside));
  }
  return builder_.fork(ways, builder_.one_of(std::move(words), next));
}

NodeId JsonNetwork::container(const JsonValue& constant, NodeId next) {
  const bool is_object = constant.is(JsonValue::Kind::kObject);
  next = builder_.literal(is_object ? "}" : "]", next);
  for (std::size_t i = constant.items.size(); i-- > 0;) {
    next = constants({constant.items[i]}, space(next));
    if (is_object) next = open_key(key(constant.items[i]->key, space(spaced(":", next))));
    if (i > 0) next = spaced(",", next);
  }
  return spaced(is_object ? "{" : "[", next);
}

// The counter holds the number of items so far.
NodeId JsonNetwork::array(const Shape& shape, NodeId next) {
  const Count bounds = schema_.possible_items(shape);
  const NodeId close = builder_.guard(at_least(bounds.least), builder_.literal("]", next));
  const auto close_or = [&](NodeId more) {
    return builder_.fork(close, builder_.guard(room_for(1, bounds), more));
  };
  const NodeId again = builder_.placeholder();
  NodeId item = again;
  for (std::size_t i = shape.items.size(); i-- > 0;) {
    item = builder_.count(bounds, call(shape.items[i], space(close_or(spaced(",", item)))));
    if (i + 1 == shape.items.size()) builder_.fill(again, item);
  }
  return spaced("[", close_or(item));
}

// Declared properties come in order, and then the others. The counter holds the number so far, and
// the guards keep enough properties ahead to reach the least, and room for the required ones.
NodeId JsonNetwork::object(const Shape& shape, NodeId next) {
  const Count bounds = shape.property_count;
  const NodeId close = builder_.guard(at_least(bounds.least), builder_.literal("}", next));
  int required_ahead = 0;
  const auto close_or = [&](NodeId more) {
    return builder_.fork(required_ahead == 0 ? close : kNoNode,
                         builder_.guard(room_for(1, bounds), more));
  };
  const auto after_key = [&](ValueId value, NodeId later_keys) {
    const NodeId rest = space(close_or(spaced(",", open_key(later_keys))));
    return space(spaced(":", builder_.count(bounds, call(value, rest))));
  };

  const NodeId again = builder_.placeholder();
  NodeId keys = kNoNode;
  for (const Shape::OtherKeys& other : shape.other_keys) {
    if (!schema_.possible(other.value)) continue;
    keys = builder_.fork(keys, text(other.keys, Role::kKey, after_key(other.value, again)));
  }
  builder_.fill(again, keys);
  int ahead = keys == kNoNode ? 0 : 1;
  for (std::size_t i = shape.property_order.size(); i-- > 0;) {
    const std::string_view name = shape.property_order[i];
    const Shape::Property& property = shape.properties.at(name);
    if (!schema_.possible(property.value)) continue;
    const NodeId take = key(name, after_key(property.value, keys));
    if (property.required) {
      keys = take;
      ++required_ahead;
    } else {
      keys = builder_.fork(builder_.guard(room_for(1 + required_ahead, bounds), take),
                           builder_.guard(at_least(bounds.least - ahead), keys));
    }
    ++ahead;
  }
  return spaced("{", close_or(open_key(keys)));
}

}  // namespace oriel::grammar
