// Oriel's messages on standard error. Each is exactly one line, whatever text a user put into it.
#pragma once

#include <string>
#include <string_view>

#include "config/options.h"

namespace oriel {

// Sets up spdlog's default logger.
void start_logging(LogLevel level);

// Spells out control characters, so that quoted text cannot forge a line or drive the terminal.
std::string one_line(std::string_view message);

}  // namespace oriel
