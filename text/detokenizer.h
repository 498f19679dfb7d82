// Turns tokens into text as they are generated. Every piece is whole UTF-8 characters, and the
// pieces add up to the same text however the tokens arrive.
#pragma once

#include <string>

#include "text/tokenizer.h"

namespace oriel {

class Detokenizer {
 public:
  // A SentencePiece-style decoder drops the space that opens a text, but not one that follows a
  // prompt.
  enum class Start { kOfText, kAfterText };

  Detokenizer(const Tokenizer& tokenizer, Start start, bool skip_special_tokens);

  // The characters that `token` completes; often none, if it ends inside one.
  std::string push(Token token);

  // What is still held: U+FFFD for a character that was cut off, or nothing.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool at_start_;
  bool skip_special_tokens_;
  int spaces_to_drop_;
  std::string held_;  // The start of a character.
};

}  // namespace oriel
