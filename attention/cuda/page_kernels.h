// Copies between pages.
#pragma once

#include <cstdint>

#include "compute/cuda/runtime/stream.h"
#include "compute/tensor.h"

namespace oriel::cuda {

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
