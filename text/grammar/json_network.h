// The part of a network that reads the JSON values of one schema, with a procedure for each shape.
#pragma once

#include <map>

#include "text/grammar/network_builder.h"
#include "text/grammar/schema.h"

namespace oriel::grammar {

class JsonNetwork {
 public:
  // With a `delimiter`, strings stand raw between two of it, keys are bare and nothing is spaced.
  JsonNetwork(const Schema& schema, Token delimiter, NetworkBuilder& builder, Budget& budget);

  NodeId value(ValueId value, NodeId next);

 private:
  enum class Role { kNumber, kString, kKey };
  struct Property {
    std::string key;
    bool required = false;
    std::vector<std::string> needs;
    std::function<NodeId(NodeId)> value;  // It is given what follows the value.
  };

  NodeId call(ValueId value, NodeId next);
  [[nodiscard]] bool always_endless_string(ValueId value) const;
  NodeId body(const Shape& shape);
  NodeId constants(const Subschemas& values, unsigned types, NodeId next);
  NodeId container(const JsonValue& constant, NodeId next);
  NodeId array(const Shape& shape, NodeId next);
  NodeId object(const Shape& shape, NodeId next);
  // `other_key` reads an undeclared key and its value, given what follows those, or is empty.
  NodeId members(std::vector<Property> properties, Count bounds,
                 const std::function<NodeId(NodeId)>& other_key, int variety, NodeId next);
  NodeId text(const Language& language, Role role, NodeId next);
  // A key up to its colon, from just after the opening quote, which `open_key` reads.
  [[nodiscard]] std::string key(std::string_view name) const;
  NodeId open_key(NodeId next) { return quoted() ? builder_.literal("\"", next) : next; }
  NodeId after_colon(NodeId next) {
    return quoted() ? builder_.fork(builder_.literal(" ", next), next) : next;
  }
  NodeId spaced(std::string_view mark, NodeId next) { return builder_.literal(mark, space(next)); }
  NodeId space(NodeId next) { return quoted() ? builder_.space(next) : next; }
  [[nodiscard]] bool quoted() const { return delimiter_ == kNoToken; }

  const Schema& schema_;
  Token delimiter_;
  NetworkBuilder& builder_;
  Budget& budget_;
  std::map<ShapeId, NodeId> procedures_;
  std::vector<ShapeId> unbuilt_;
  std::map<std::pair<const Language*, Role>, int> texts_;
};

}  // namespace oriel::grammar
