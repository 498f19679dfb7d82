// Turns a token's spelling into the bytes that it stands for. Apart from the opening of a text, a
// token's bytes do not depend on its neighbours, which is what lets text be streamed.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace oriel {

struct Decoder {
  struct Replace {
    Pattern pattern;
    std::string replacement;
    bool drop_in_first = false;  // In a text's first token, a match is dropped instead.
  };
  // Reads the byte alphabet.
  struct ReadBytes {};
  // Reads a spelling such as <0x0A>.
  struct ReadFallbackByte {};
  struct AddSpace {};
  using Step = std::variant<Replace, ReadBytes, ReadFallbackByte, AddSpace>;

  [[nodiscard]] std::string bytes(std::string_view spelling, bool first) const;

  // Whether `first` can change a token's bytes.
  [[nodiscard]] bool treats_first_apart() const;

  std::vector<Step> steps;
  int opening_spaces = 0;  // Up to this many are dropped from the opening of a text.
};

}  // namespace oriel
