// How a kernel finds one layer's keys and values. A slab is
// [kv_heads][keys, then values][page_size][head_size], so one head's keys in a page are one run.
#pragma once

#include <cstddef>
#include <cstdint>

#include "attention/pool_layout.h"

namespace oriel::cuda {

struct LayerPages {
  std::byte* slabs;       // The layer's slab in the null block.
  const BlockId* blocks;  // The step's block list for this layer.
  std::int64_t block_bytes;
  int page_size;
  int heads;
  int kv_heads;
  int head_size;

  [[nodiscard]] constexpr int group_heads() const { return heads / kv_heads; }
  [[nodiscard]] constexpr int head_bytes() const {
    return head_size * static_cast<int>(kKvElementBytes);
  }

  // From a key to its value.
  [[nodiscard]] constexpr std::int64_t value_distance() const {
    return std::int64_t{page_size} * head_bytes();
  }

  // From `slabs` to a key of the sequence whose page i is blocks[page_base + i].
  [[nodiscard]] constexpr std::int64_t key_offset(int page_base, Position position,
                                                  int kv_head) const {
    return raw(blocks[page_base + position / page_size]) * block_bytes +
           (std::int64_t{2} * kv_head * page_size + position % page_size) * head_bytes();
  }
};

// One row of the batch.
struct TokenPlace {
  int page_base;
  Position position;
};

}  // namespace oriel::cuda
