#include "server/ids.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <random>

#include "server/limits.h"

namespace oriel {

std::uint64_t random_bits() {
  thread_local std::random_device device;
  return std::uint64_t{device()} << 32 | device();
}

std::string random_id(std::string_view prefix) {
  return fmt::format("{}{:016x}{:016x}", prefix, random_bits(), random_bits());
}

std::string request_id(std::string_view offered) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_.:/+=").find(c) != std::string_view::npos;
  };
  if (!offered.empty() && offered.size() <= kMaxRequestIdBytes &&
      std::ranges::all_of(offered, is_plain)) {
    return std::string(offered);
  }
  return fmt::format("req_{:016x}", random_bits());
}

}  // namespace oriel
