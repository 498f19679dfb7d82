// The names that the options take for formats. They can be checked before any model is known.
#pragma once

#include <string_view>

namespace oriel::reply {

// Each throws an Error that lists the names, for the caller to add the option and the value.
void check_tool_format_name(std::string_view name);
void check_reasoning_format_name(std::string_view name);

}  // namespace oriel::reply
