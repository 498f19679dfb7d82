// Writes text as a JSON string, with only the escapes that it needs.
#pragma once

#include <string>
#include <string_view>

namespace oriel {

// Both give only what stands between the quotes.
void append_json_escaped(std::string_view text, std::string& json);
std::string json_escaped(std::string_view text);

std::string json_quoted(std::string_view text);

}  // namespace oriel
