// What reply formats need to know of a tool's schema. Enforcing it is the grammar's job.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oriel::reply {

// The types that a value may have.
struct Types {
  enum Bit : unsigned {
    kString = 1,
    kInteger = 2,
    kFraction = 4,
    kBoolean = 8,
    kNull = 16,
    kArray = 32,
    kObject = 64,
    kAny = 127,
  };

  unsigned bits = kAny;
  bool restricted = false;  // Whether the schema asks more of a value than its type.

  [[nodiscard]] bool has(unsigned some) const { return (bits & some) != 0; }
};

struct Parameter {
  std::string name;
  std::string pointer;  // To its schema, or empty if it has none.
  bool required = false;
};

struct Parameters {
  std::vector<Parameter> in_order;
  std::map<std::string, Types, std::less<>> types;
  Types others;            // Of those that the schema does not name.
  bool free_form = false;  // It names none, and allows any.
  // A keyword that ties parameters together, if the schema has one.
  std::string joint_keyword;

  // Whatever cannot be understood allows any value.
  static Parameters of(std::string_view schema);
};

// A tool's schema, made to allow only objects. Throws Error, naming `origin`, if it cannot be.
std::string object_schema(std::string_view schema, const std::string& origin);
// Sorts whatever the case, as Jinja's dictsort does, but keys that differ only in case go by their
// bytes. `schema` is one that object_schema returned.
std::string with_sorted_keys(std::string_view schema);

// The text of a JSON string.
std::optional<std::string> json_unquoted(std::string_view json);

}  // namespace oriel::reply
