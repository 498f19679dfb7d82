// Makes many small copies in one kernel launch. Either end of a copy may be pinned host memory.
#pragma once

#include <span>

#include "compute/cuda/runtime/stream.h"
#include "compute/device_memory.h"

namespace oriel::cuda {

// Whether the copy's two addresses and its length are all multiples of 16 bytes.
bool suits_copy_kernel(const ByteCopy& copy);

void copy_by_kernel(const Stream& stream, std::span<const ByteCopy> copies);

}  // namespace oriel::cuda
