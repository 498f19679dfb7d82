// Makes the cache's memory resident shortly before it is used.
//
// Blocks are first used in ascending order. If a step's threads met a fresh huge page together,
// each would clear a copy of it, and the step would wait. So a step's fresh memory is split among
// the threads beforehand, and enough for the next step is made resident while they are idle.
#pragma once

#include <cstddef>
#include <span>

#include "attention/pool_layout.h"
#include "compute/cpu/runtime/thread_pool.h"
#include "step/plan.h"

namespace oriel::cpu {

class PoolResidence {
 public:
  // Returns the bytes that are kept ready, from the start, for steps of this many tokens.
  static std::size_t headroom_for(const PoolLayout& layout, int tokens);

  PoolResidence(ThreadPool& threads, const PoolLayout& layout, std::byte* pool, int tokens);
  ~PoolResidence() { threads_.set_idle_chore({}); }
  PoolResidence(const PoolResidence&) = delete;
  PoolResidence& operator=(const PoolResidence&) = delete;

  void prepare_for(std::span<const BlockId> blocks);

 private:
  void extend_to(std::size_t bytes);
  void populate_piece(std::size_t first) const;

  ThreadPool& threads_;
  std::span<std::byte> pool_;
  std::size_t block_bytes_;
  std::size_t headroom_;
  std::size_t used_ = 0;
  std::size_t resident_ = 0;  // While there is a chore, only the chore touches this.
};

}  // namespace oriel::cpu
