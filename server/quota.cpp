#include "server/quota.h"

#include <fmt/core.h>

#include "server/api_error.h"

namespace oriel {

void Share::resize(std::size_t size) {
  std::size_t taken = quota_.taken;
  do {
    if (taken - size_ + size > quota_.most) {
      throw ApiError(429,
                     fmt::format("The server is at its limit of {} {}. Try again shortly.",
                                 quota_.most, quota_.what),
                     "", "server_overloaded");
    }
  } while (!quota_.taken.compare_exchange_weak(taken, taken - size_ + size));
  size_ = size;
}

}  // namespace oriel
