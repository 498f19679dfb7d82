// Cuts normalized text into words, across which nothing merges. Each step hands its pieces straight
// to the next, so no list of them is ever built. No piece is empty.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace oriel {

struct PreTokenizer {
  struct Split {
    // What becomes of a match.
    enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
    Pattern pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;  // What lies between matches counts as the match.
  };
  // Opens a piece with `prefix`, unless it already does.
  struct Prefix {
    std::string prefix;
    bool only_first = false;  // Only the piece that opens the whole text.
  };
  struct ReplaceSpaces {
    std::string replacement;
  };
  // Spells each byte as a character of the byte alphabet.
  struct SpellBytes {};
  using Step = std::variant<Split, Prefix, ReplaceSpaces, SpellBytes>;

  // `opens_text` says that nothing, not even an added token, comes before `text`.
  void for_each_word(std::string_view text, bool opens_text,
                     const std::function<void(std::string_view)>& visit) const;

  std::vector<Step> steps;
};

}  // namespace oriel
