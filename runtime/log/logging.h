// Oriel's messages on standard error. Each is exactly one line, whatever text a user put into it.
#pragma once

#include <string>
#include <string_view>

#include "config/options.h"

namespace oriel {

// Sets up spdlog's default logger.
void start_logging(LogLevel level, LogFormat format = LogFormat::kText);

// Says why the process is ending with an error, and waits briefly for that to be written.
void log_last_words(std::string_view message);

// Spells out control characters, invisible ones and bytes that are not UTF-8, so that quoted text
// cannot forge a line, drive the terminal or reorder what it shows.
std::string one_line(std::string_view message);

}  // namespace oriel
