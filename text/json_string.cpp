#include "text/json_string.h"

namespace oriel {

void append_json_escaped(std::string_view text, std::string& json) {
  constexpr std::string_view kNamed = "\"\\\n\r\t\b\f";
  constexpr std::string_view kNames = "\"\\nrtbf";
  constexpr std::string_view kDigits = "0123456789abcdef";
  for (const char byte : text) {
    if (const std::size_t named = kNamed.find(byte); named != std::string_view::npos) {
      json += {'\\', kNames[named]};
    } else if (static_cast<unsigned char>(byte) < 0x20) {
      json += {'\\', 'u', '0', '0', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      json += byte;
    }
  }
}

std::string json_escaped(std::string_view text) {
  std::string json;
  append_json_escaped(text, json);
  return json;
}

std::string json_quoted(std::string_view text) {
  std::string json(1, '"');
  append_json_escaped(text, json);
  return json + '"';
}

}  // namespace oriel
