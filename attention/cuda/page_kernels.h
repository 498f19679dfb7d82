// The kernels that write to pages.
#pragma once

#include "attention/cuda/layer_pages.h"
#include "attention/paged_attention.h"
#include "compute/cuda/stream.h"

namespace oriel::cuda {

// Norms and rotates q in place, and k on its way to its page. v is only normed.
void rotate_and_store(const Stream& stream, const LayerPages& pages, const TokenPlace* places,
                      const AttentionLayer& layer, Tensor qkv, Tensor rotary);

// The first `bytes` of each of a slab's runs in one block. Offsets are from the start of the pool.
struct SlabCopy {
  std::int64_t from;
  std::int64_t to;
  std::int64_t run_stride;
  std::int64_t bytes;
  std::int64_t runs;
};

void copy_slabs(const Stream& stream, std::byte* pool, DeviceSpan<const SlabCopy> copies);

}  // namespace oriel::cuda
