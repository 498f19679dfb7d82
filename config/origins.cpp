#include "config/origins.h"

#include <cctype>

namespace oriel {
namespace {

// Where `word` first stands in `text`, other than as a part of a longer name.
std::size_t find_word(const std::string& text, const std::string& word) {
  const auto is_in_name = [&](std::size_t at) {
    return at < text.size() && (std::isalnum(static_cast<unsigned char>(text[at])) != 0 ||
                                text[at] == '-' || text[at] == '_');
  };
  std::size_t at = word.empty() ? std::string::npos : text.find(word);
  while (at != std::string::npos && (is_in_name(at - 1) || is_in_name(at + word.size()))) {
    at = text.find(word, at + 1);
  }
  return at;
}

}  // namespace

std::string with_origins(std::string message, const ServeOptions& options) {
  const std::string original = message;
  std::string others;
  for (const OptionOrigin& origin : options.origins) {
    const std::size_t at = find_word(original, origin.flag);
    if (at == 0) {
      message.replace(0, origin.flag.size(), origin.place);
    } else if (at != std::string::npos || find_word(original, origin.value) != std::string::npos) {
      others.append(others.empty() ? "" : ", ").append(origin.place);
    }
  }
  return others.empty() ? message : message + " (set by " + others + ")";
}

}  // namespace oriel
