// Keeps each penalised sequence's token counts on the GPU, so that a step uploads only new tokens.
// Counters are evicted by LRU, and a sequence that lost its counter is recounted from its start.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "compute/cuda/sampling/sample_kernel.h"

namespace oriel::cuda {

class TokenCounts {
 public:
  // Any `count` consecutive updates for different sequences get different counters.
  TokenCounts(int count, int vocabulary);

  struct Update {
    std::uint32_t* counter;
    bool clears;
    std::span<const CountChange> changes;  // Valid until the next call.
  };

  // Returns the changes that bring the sequence's counter up to date. The caller must apply them.
  Update update(const Penalties& penalties);

 private:
  struct Counter {
    const void* sequence = nullptr;
    Position counted = 0;
    std::uint64_t last_use = 0;
  };

  int counter_for(const void* sequence);

  std::size_t words_;
  Buffer gpu_words_;
  std::vector<Counter> counters_;
  std::unordered_map<const void*, int> by_sequence_;
  std::uint64_t clock_ = 0;
  std::vector<CountChange> changes_;
  std::vector<int> change_of_token_;  // Indices into `changes_`, which are all -1 between calls.
};

}  // namespace oriel::cuda
