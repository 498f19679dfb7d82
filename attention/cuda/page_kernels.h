// Copies the keys and values of a page's first tokens to another page.
#pragma once

#include <cstdint>

#include "compute/cuda/runtime/stream.h"
#include "compute/tensor.h"

namespace oriel::cuda {

// Describes the part of a slab that lies in one cache block. A run is one head's keys or values,
// and the first `bytes` of each run are copied. Offsets are from the start of the pool.
struct SlabCopy {
  std::int64_t from;
  std::int64_t to;
  std::int64_t run_stride;
  std::int64_t bytes;
  std::int64_t runs;
};

void copy_slabs(const Stream& stream, std::byte* pool, DeviceSpan<const SlabCopy> copies);

}  // namespace oriel::cuda
