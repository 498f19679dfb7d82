// The Diagnostics of an NVIDIA GPU.
#pragma once

#include <memory>

#include "compute/cuda/cuda_device.h"
#include "compute/diagnostics.h"

namespace oriel::cuda {

// The device must outlive the result.
std::unique_ptr<Diagnostics> make_diagnostics(CudaDevice& device);

}  // namespace oriel::cuda
