// Rewrites text before it is split. Every step takes valid UTF-8 to valid UTF-8, in near-linear
// time.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace oriel {

struct Normalizer {
  // NFD, NFC, NFKD or NFKC.
  struct UnicodeForm {
    bool compatibility;
    bool compose;
  };
  struct Lowercase {};
  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    Pattern pattern;
    std::string replacement;
  };
  struct Strip {
    bool left;
    bool right;
  };
  using Step = std::variant<UnicodeForm, Lowercase, Prepend, Replace, Strip>;

  // The result lies in `text` or in `storage`.
  std::string_view normalize(std::string_view text, std::string& storage) const;

  std::vector<Step> steps;
};

}  // namespace oriel
