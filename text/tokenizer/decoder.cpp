#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <utility>

#include "text/tokenizer/byte_alphabet.h"
#include "text/utf8.h"

namespace oriel {
namespace {

void rewrite(const Decoder::Replace& step, bool first, std::string& token) {
  token = step.pattern.replace(token, first && step.drop_in_first ? "" : step.replacement);
}

// A token with any character outside the alphabet, as an added one may have, is plain text.
void rewrite(const Decoder::ReadBytes& /*step*/, bool /*first*/, std::string& token) {
  std::string bytes;
  for (std::size_t at = 0; at < token.size();) {
    const char32_t code = utf8::next(token, at);
    if (code >= kByteOfChar.size() || kByteOfChar[code] < 0) return;
    bytes += static_cast<char>(kByteOfChar[code]);
  }
  token = std::move(bytes);
}

void rewrite(const Decoder::ReadFallbackByte& /*step*/, bool /*first*/, std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return;
  unsigned byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
    token.assign(1, static_cast<char>(byte));
  }
}

void rewrite(const Decoder::AddSpace& /*step*/, bool /*first*/, std::string& token) {
  token.insert(token.begin(), ' ');
}

}  // namespace

std::string Decoder::bytes(std::string_view spelling, bool first) const {
  std::string token(spelling);
  if (token.empty()) return token;
  for (const Step& step : steps) {
    std::visit([&](const auto& known) { rewrite(known, first, token); }, step);
  }
  return token;
}

bool Decoder::treats_first_apart() const {
  return std::ranges::any_of(steps, [](const Step& step) {
    const auto* replace = std::get_if<Replace>(&step);
    return replace != nullptr && replace->drop_in_first;
  });
}

}  // namespace oriel
