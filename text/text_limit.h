// Bounds on the work of making a prompt, so that a text that is far too long is refused cheaply.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "config/error.h"

namespace oriel {

class TooManyTokens : public Error {
 public:
  explicit TooManyTokens(std::size_t count)
      : Error("the text has at least " + std::to_string(count) + " tokens, which is too many"),
        at_least(count) {}

  std::size_t at_least;
};

struct TextLimit {
  // A text that is only this far past the limit is encoded in full, and the caller refuses it with
  // its exact length. Clients work out from that how much to cut.
  static constexpr std::size_t kCountedPastLimit = 1 << 18;

  std::size_t tokens = SIZE_MAX;
  std::size_t memory = SIZE_MAX;   // The bytes that rendering may take, and then encoding.
  std::size_t earlier_tokens = 0;  // Of the same prompt, if it is encoded in pieces.

  // Both throw TooManyTokens, or Error if it is the memory that is too little. `count` is the
  // tokens so far, and a word is a stretch of `bytes` that the tokenizer has to merge as a whole.
  void check(std::size_t count) const;
  void check_word(std::size_t count, std::size_t fewest_tokens, std::size_t bytes) const;
};

}  // namespace oriel
