// What reply formats need to know of a tool's schema. Enforcing it is the grammar's job.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace oriel::reply {

// The types that a value may have.
struct Types {
  enum Bit : unsigned {
    kString = 1,
    kInteger = 2,
    kFraction = 4,
    kTrue = 8,
    kFalse = 16,
    kBoolean = kTrue | kFalse,
    kNull = 32,
    kArray = 64,
    kObject = 128,
    kAny = 255,
  };

  unsigned bits = kAny;
  bool restricted = false;  // Whether the schema asks more of a value than its type.
  bool unsure = false;      // Whether it may forbid a true, false or null that `bits` allows.

  [[nodiscard]] bool has(unsigned some) const { return (bits & some) != 0; }
};

struct Parameter {
  Types types;
  std::string pointer;  // To its schema, or empty if it has none.
  bool required = false;
};

struct Parameters {
  std::map<std::string, Parameter, std::less<>> declared;
  Parameter others;           // For the keys that the schema does not name.
  bool takes_others = false;  // It asks for such keys, or it names none and does not forbid them.
  // A keyword that ties parameters together, if the schema has one.
  std::string joint_keyword;

  // Whatever cannot be understood allows any value.
  static Parameters of(std::string_view schema);

  [[nodiscard]] const Parameter& of_key(std::string_view key) const {
    const auto found = declared.find(key);
    return found == declared.end() ? others : found->second;
  }
};

// A tool's schema, made to allow only objects. Throws Error, naming `origin`, if it cannot be.
std::string object_schema(std::string_view schema, const std::string& origin);

// The text of a JSON string.
std::optional<std::string> json_unquoted(std::string_view json);

}  // namespace oriel::reply
