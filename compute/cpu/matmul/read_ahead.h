// Guesses which weights each thread will read next, so that it can fetch them while it waits for
// the others. A decode step is bound by memory and visits its matrices in the same order every
// time, so the guess is whatever followed last time. A wrong one costs nothing but the fetching.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "compute/cpu/matmul/matmul_plan.h"

namespace oriel::cpu {

// Units of weights that lie end to end.
struct WeightReading {
  const std::byte* weights = nullptr;
  std::size_t unit_bytes = 0;
  MatmulPlan plan;

  // Returns the first bytes of the task that this thread will start with, no more than fit in the
  // second-level cache. If the task reads several streams, they are from the first.
  [[nodiscard]] std::span<const std::byte> first_of(int thread) const {
    constexpr std::size_t kMostBytes = 256 << 10;
    const Range part = plan.first_units(thread);
    return {weights + part.begin * unit_bytes, std::min(part.size() * unit_bytes, kMostBytes)};
  }
};

class ReadingOrder {
 public:
  // Notes that `now` is being read, and returns what is likely to follow.
  WeightReading advance(const WeightReading& now) {
    followers_[last_] = now;
    last_ = reinterpret_cast<std::uintptr_t>(now.weights) * 0x9E3779B97F4A7C15U >> (64 - kBits);
    return followers_[last_];
  }

 private:
  static constexpr int kBits = 13;

  std::array<WeightReading, 1 << kBits> followers_{};  // Indexed by a hash of the last address.
  std::size_t last_ = 0;
};

}  // namespace oriel::cpu
