#include "text/grammar/quoting.h"

#include <map>
#include <utility>

#include "text/json_string.h"

namespace oriel::grammar {
namespace {

CharSet one_char(char32_t code) { return CharSet({{code, code}}); }

// Each escape is a beginning that several share, and a last character.
Regex escaped_chars(const Regex& chars, char quote) {
  const CharSet special = CharSet({{0, 0x1F}}) | one_char('\\') | one_char(quote);
  std::map<std::string, Regex> lasts;
  for (const auto [first, last] : special.ranges()) {
    for (char32_t code = first; code <= last; ++code) {
      if (!chars.possibly.contains(code)) continue;
      const std::string spelling = escaped(std::string(1, static_cast<char>(code)), quote);
      Regex& ends = lasts.try_emplace(spelling.substr(0, spelling.size() - 1), Regex::chars({}))
                        .first->second;
      ends.possibly = ends.possibly | one_char(spelling.back());
      if (chars.surely.contains(code)) ends.surely = ends.surely | one_char(spelling.back());
    }
  }
  if (lasts.empty()) return chars;

  Regex ways{.kind = Regex::Kind::kChoice};
  Regex plain{Regex::Kind::kChars, chars.surely & ~special, chars.possibly & ~special};
  if (!plain.possibly.ranges().empty()) ways.parts.push_back(std::move(plain));
  for (auto& [beginning, ends] : lasts) {
    Regex& way = ways.parts.emplace_back();
    for (const char byte : beginning) way.parts.push_back(Regex::chars(one_char(byte)));
    way.parts.push_back(std::move(ends));
  }
  return ways.parts.size() == 1 ? std::move(ways.parts[0]) : std::move(ways);
}

}  // namespace

std::string escaped(std::string_view text, char quote) {
  std::string result;
  for (const char byte : text) {
    if (byte == quote) result += '\\';
    if (byte == quote || byte == '"') {
      result += byte;
    } else {
      append_json_escaped({&byte, 1}, result);
    }
  }
  return result;
}

void escape(Regex& regex, char quote, Budget& budget) {
  if (regex.kind == Regex::Kind::kToken) throw Error("a token cannot stand in a quoted string");
  if (regex.kind != Regex::Kind::kChars) {
    for (Regex& part : regex.parts) escape(part, quote, budget);
    return;
  }
  budget.spend(400 + 40 * regex.possibly.ranges().size());
  regex = escaped_chars(regex, quote);
  budget.spend(2000 * regex.parts.size());
}

}  // namespace oriel::grammar
