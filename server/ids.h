// The ids of requests, replies and tool calls, and the randomness behind them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace oriel {

// From the system's source, so earlier results tell nothing of later ones.
std::uint64_t random_bits();

// `prefix` and 32 hexadecimal digits. They cannot be guessed, since an id opens a stored response.
std::string random_id(std::string_view prefix);

// The client's own id if that is fit for a header and a log line, or a new one.
std::string request_id(std::string_view offered);

}  // namespace oriel
