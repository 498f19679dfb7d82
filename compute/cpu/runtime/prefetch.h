// Fetches memory ahead of its use, for the kernels and for threads that wait.
#pragma once

#include <cstddef>

namespace oriel::cpu {

inline constexpr std::size_t kCacheLine = 64;

// Starts to bring bytes into the second-level cache. The addresses need not be valid.
[[gnu::always_inline]] inline void prefetch_far(const void* from, std::size_t bytes = 1) {
  for (std::size_t i = 0; i < bytes; i += kCacheLine) {
    __builtin_prefetch(static_cast<const std::byte*>(from) + i, 0, 2);
  }
}

// Where a kernel prefetches to. The values are __builtin_prefetch's.
enum class Into {
  kL1Only,  // The line passes by the other levels, since it will be read once.
  kL2 = 2,
  kL1 = 3,
};

template <Into Cache>
[[gnu::always_inline]] inline void prefetch_line(const void* from) {
  __builtin_prefetch(from, 0, static_cast<int>(Cache));
}

}  // namespace oriel::cpu
