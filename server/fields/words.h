// The lists in the API's tables, which are written as words between single spaces.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace oriel {

inline std::vector<std::string_view> words_of(std::string_view list) {
  std::vector<std::string_view> words;
  while (!list.empty()) {
    words.push_back(list.substr(0, list.find(' ')));
    list.remove_prefix(std::min(words.back().size() + 1, list.size()));
  }
  return words;
}

inline bool starts_with_any(std::string_view text, std::string_view prefixes) {
  return std::ranges::any_of(words_of(prefixes),
                             [&](std::string_view prefix) { return text.starts_with(prefix); });
}

}  // namespace oriel
