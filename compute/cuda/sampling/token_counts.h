// Keeps on the GPU how often each penalised sequence has had each token, so that a step sends only
// its new tokens. A sequence whose counter has gone to another is counted again from its start.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "compute/cuda/sampling/sample_kernel.h"

namespace oriel::cuda {

class TokenCounts {
 public:
  // Any `count` updates in a row for different sequences get different counters.
  TokenCounts(int count, int vocabulary);

  struct Update {
    std::uint32_t* counter;
    bool clears;
    std::span<const CountChange> changes;  // Valid until the next call.
  };

  // The caller must apply it.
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
  std::vector<int> change_of_token_;  // -1 between calls.
};

}  // namespace oriel::cuda
