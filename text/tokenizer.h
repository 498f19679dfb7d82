// Text to token ids and back, as a checkpoint's tokenizer.json defines it. A tokenizer never
// changes after loading, so any number of threads may use it at once.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "step/types.h"

namespace oriel {

struct EncodeOptions {
  bool add_special_tokens = true;    // Apply the post-processor, which adds BOS and the like.
  bool parse_special_tokens = true;  // If false, a special token's spelling stays text.
};

class Tokenizer {
 public:
  // Reads tokenizer.json in `folder`. Throws Error, naming any component that is not supported.
  static Tokenizer load(const std::filesystem::path& folder);
  static Tokenizer parse(std::string_view tokenizer_json);

  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // `text` must be valid UTF-8 and at most 64 MiB, or this throws Error.
  [[nodiscard]] std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;

  // Always valid UTF-8: a byte that is not becomes U+FFFD.
  [[nodiscard]] std::string decode(std::span<const Token> tokens, bool skip_special_tokens) const;

  // The bytes that a token stands for in the middle of a text; not always whole characters. Empty
  // for an id that the tokenizer lacks, since a model's vocabulary may be padded past it.
  [[nodiscard]] std::string_view bytes(Token token) const;
  [[nodiscard]] bool is_special(Token token) const;
  [[nodiscard]] int size() const;  // One past the largest id.

 private:
  friend class Detokenizer;
  struct Parts;
  explicit Tokenizer(std::unique_ptr<const Parts> parts);
  [[nodiscard]] std::string_view bytes_as_first(Token token) const;
  [[nodiscard]] int opening_spaces() const;

  std::unique_ptr<const Parts> parts_;
};

}  // namespace oriel
