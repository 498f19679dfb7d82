// Sums across the GPUs of one process, over NCCL.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute/collectives.h"
#include "compute/cuda/cuda_device.h"

namespace oriel::cuda {

// One for each device, which must outlive it. It must outlive the graphs that hold its sums, since
// NCCL waits for them to be destroyed. Throws Error.
std::vector<std::unique_ptr<Collectives>> connect_gpus(std::span<CudaDevice* const> devices);

}  // namespace oriel::cuda
