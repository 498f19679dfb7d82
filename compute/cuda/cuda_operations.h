// A GPU's Operations. Each queues work on one stream and returns, and only `download` waits.
#pragma once

#include <memory>

#include "compute/cuda/runtime/gpu.h"
#include "compute/cuda/runtime/stream.h"
#include "compute/operations.h"

namespace oriel::cuda {

// `type` is the activation type. The GPU and the stream must outlive the result.
std::unique_ptr<Operations> make_operations(const Gpu& gpu, Stream& stream, DType type,
                                            bool deterministic);

}  // namespace oriel::cuda
