// All-reduce across the GPUs of one process, over NCCL.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute/collectives.h"
#include "compute/cuda/cuda_device.h"

namespace oriel::cuda {

// Returns a Collectives for each device, or throws Error. Each must be destroyed before its device,
// and after the graphs that captured its sums, since NCCL waits for those graphs to go.
std::vector<std::unique_ptr<Collectives>> connect_gpus(std::span<CudaDevice* const> devices);

}  // namespace oriel::cuda
