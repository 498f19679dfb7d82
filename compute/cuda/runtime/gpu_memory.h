// A GPU's DeviceMemory. Address ranges come from the driver's virtual-memory calls, and copies run
// on streams of their own.
#pragma once

#include <memory>

#include "compute/cuda/runtime/stream.h"
#include "compute/device_memory.h"

namespace oriel::cuda {

// `compute` must outlive the result, and all that the result makes.
std::unique_ptr<DeviceMemory> make_gpu_memory(Stream& compute);

}  // namespace oriel::cuda
