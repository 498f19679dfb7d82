// GPT-2's spelling of bytes as printable characters, in which byte-level vocabularies are written.
// A printable Latin-1 byte is itself; the others become U+0100 and up, in order.
#pragma once

#include <array>

namespace oriel {

inline constexpr std::array<char32_t, 256> kCharOfByte = [] {
  std::array<char32_t, 256> chars{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < chars.size(); ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    chars[byte] = printable ? byte : spare++;
  }
  return chars;
}();

// -1 for a character that spells no byte.
inline constexpr std::array<int, 0x144> kByteOfChar = [] {
  std::array<int, 0x144> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace oriel
