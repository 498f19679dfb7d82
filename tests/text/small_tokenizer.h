// A SentencePiece-style tokenizer small enough to read. The id of a byte's token is the byte.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

#include "step/types.h"

namespace oriel::test {

inline constexpr Token kSpaceHi{260};
inline constexpr Token kEnd{261};

inline std::string small_tokenizer_json() {
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary += fmt::format(R"("<0x{0:02X}>": {0}, )", byte);
  return R"({
    "added_tokens": [{"id": 261, "content": "</s>", "special": true}],
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
    "post_processor": null,
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "dropout": null, "byte_fallback": true,
      "merges": [["h", "i"], "▁ hi"],
      "vocab": {)" +
         vocabulary + R"("▁": 256, "h": 257, "i": 258, "hi": 259, "▁hi": 260}}})";
}

inline std::vector<Token> byte_tokens(std::string_view bytes) {
  std::vector<Token> tokens;
  for (const char byte : bytes) tokens.push_back(Token{static_cast<unsigned char>(byte)});
  return tokens;
}

}  // namespace oriel::test
