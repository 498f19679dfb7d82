// An address range on the GPU, with memory mapped behind it a piece at a time. Captured graphs
// hold the pool's address, so it must not move when it is resized.
#pragma once

#include <memory>

#include "compute/cuda/runtime/stream.h"
#include "compute/device_memory.h"

namespace oriel::cuda {

// Returns null if the GPU or its driver lacks virtual-memory management, as some virtual GPUs do.
std::unique_ptr<AddressRange> reserve_on_gpu(Stream& compute, std::size_t bytes);

}  // namespace oriel::cuda
