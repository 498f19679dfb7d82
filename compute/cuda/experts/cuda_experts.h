// The Experts of an NVIDIA GPU. With resident experts, a layer only queues kernels. With offload,
// the host waits once a layer to learn which experts were chosen.
#pragma once

#include <memory>

#include "compute/cuda/cuda_device.h"
#include "compute/experts.h"

namespace oriel::cuda {

// Both throw Error for a shape that there is no kernel for.
ExpertsMemory experts_memory(const ExpertsShape& shape, int max_rows);
std::unique_ptr<Experts> make_experts(CudaDevice& device, const ExpertsOptions& options);

}  // namespace oriel::cuda
