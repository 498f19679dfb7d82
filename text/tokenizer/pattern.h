// What tokenizer.json searches text for: a literal string or a regular expression. Matches are
// those that the `tokenizers` library finds. Any number of threads may search at once.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/utf8.h"

namespace oriel {

class Pattern {
 public:
  struct Match {
    std::size_t begin;
    std::size_t end;
  };

  // An empty string matches nowhere.
  static Pattern literal(std::string text);
  // `source` is in Oniguruma's syntax. Throws Error if it is wrong or not supported.
  static Pattern regex(std::string_view source);

  // The first match that begins at `from` or later. `text` is valid UTF-8.
  [[nodiscard]] std::optional<Match> find(std::string_view text, std::size_t from) const;

  template <typename Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    std::size_t from = 0;
    std::size_t last_end = std::string_view::npos;
    while (const std::optional<Match> match = find(text, from)) {
      if (match->end != last_end) {
        visit(*match);
        from = last_end = match->end;
      } else if (from < text.size()) {
        utf8::next(text, from);  // An empty match straight after another does not count.
      } else {
        return;
      }
    }
  }

  [[nodiscard]] std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  class Regex;
  std::string literal_;
  std::shared_ptr<const Regex> regex_;
};

}  // namespace oriel
