#include "tests/ptx/tokens.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "config/error.h"

namespace oriel::ptx {
namespace {

bool is_in_word(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '%' || c == '$';
}

}  // namespace

Tokens::Tokens(std::string_view text, std::string file, int line)
    : rest_(text), file_(std::move(file)), line_(line) {
  take();
}

void Tokens::skip_blanks() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (std::isspace(static_cast<unsigned char>(rest_[0])) == 0) {
      return;
    }
    if (rest_[0] == '\n') ++line_;
    rest_.remove_prefix(length);
  }
}

std::string_view Tokens::take() {
  skip_blanks();
  std::size_t length = 0;
  // A double colon is part of a modifier, as in .shared::cta, and a single one ends a label.
  while (length < rest_.size() && is_in_word(rest_[length])) {
    length += rest_.substr(length + 1).starts_with("::") ? 3 : 1;
  }
  if (length == 0 && !rest_.empty()) length = 1;
  const std::string_view token = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return std::exchange(next_, token);
}

bool Tokens::accept(std::string_view token) {
  if (next_ != token) return false;
  take();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) fail("expected " + std::string(token) + ", not " + std::string(next_));
}

bool Tokens::at_number() const {
  return next_ == "-" || (!next_.empty() && next_[0] >= '0' && next_[0] <= '9');
}

std::uint64_t Tokens::number() {
  const bool is_negative = accept("-");
  std::string_view digits = next_;
  int base = digits.starts_with('0') ? 8 : 10;
  if (digits.starts_with("0x") || digits.starts_with("0f") || digits.starts_with("0d") ||
      digits.starts_with("0F") || digits.starts_with("0D")) {
    digits.remove_prefix(2);
    base = 16;
  }
  if (digits.ends_with('U')) digits.remove_suffix(1);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) fail(std::string(next_) + " is not a number");
  take();
  return is_negative ? -value : value;
}

void Tokens::fail(const std::string& problem) const {
  throw Error(file_ + ":" + std::to_string(line_) + ": " + problem);
}

}  // namespace oriel::ptx
