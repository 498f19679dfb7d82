// Cuts PTX text into words and single marks of punctuation, and drops its comments.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace oriel::ptx {

class Tokens {
 public:
  // The text starts at line `line` of `file`.
  Tokens(std::string_view text, std::string file, int line);

  // These give an empty token at the end of the text.
  [[nodiscard]] std::string_view peek() const { return next_; }
  std::string_view take();

  // Takes the next token if it is this one.
  bool accept(std::string_view token);
  void expect(std::string_view token);

  [[nodiscard]] bool at_number() const;
  // Takes an integer with its sign, or the bits of a float that is written as 0f... or 0d...
  std::uint64_t number();

  // The line of the next token.
  [[nodiscard]] int line() const { return line_; }
  // Throws Error, with the file and the line.
  [[noreturn]] void fail(const std::string& problem) const;

 private:
  void skip_blanks();

  std::string_view rest_;
  std::string_view next_;
  std::string file_;
  int line_;
};

}  // namespace oriel::ptx
