// What reply formats read: whole characters and whole markers, which do not depend on how the text
// was cut into tokens.
#pragma once

#include <string_view>

#include "config/trimmed.h"
#include "text/utf8.h"

namespace oriel::reply {

struct Symbol {
  std::string_view text;  // One character, a marker, or a special token's spelling.
  bool special = false;   // Whether it came as a special token.

  [[nodiscard]] bool is(std::string_view other) const { return text == other; }
  [[nodiscard]] bool is_one_of(std::string_view characters) const {
    return text.size() == 1 && characters.find(text[0]) != std::string_view::npos;
  }
  [[nodiscard]] bool is_space() const { return is_one_of(kSpaces); }
  [[nodiscard]] bool is_marker() const {
    return text.size() > 1 && text.size() > utf8::measure_char(text).length;
  }
};

inline bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace oriel::reply
