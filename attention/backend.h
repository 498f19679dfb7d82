// A device together with the attention that runs on it: all that a model needs of the hardware.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "attention/paged_attention.h"
#include "attention/recurrence.h"
#include "compute/collectives.h"
#include "compute/device.h"
#include "compute/diagnostics.h"
#include "compute/experts.h"
#include "compute/gpu_options.h"

namespace oriel {

struct Backend {
  std::unique_ptr<Device> device;

  // `pool` is layout.pool_bytes() of the device's memory, and outlives the result. Throws Error for
  // a shape that this back end has no kernel for.
  std::function<std::unique_ptr<PagedAttention>(const PoolLayout& layout, std::byte* pool,
                                                const StepLimits& limits)>
      make_attention;

  // Prompt tokens in one step, unless the user says otherwise.
  int default_prefill_length = 0;

  // This works as make_attention does, for a layout with a state group.
  std::function<std::unique_ptr<Recurrence>(const PoolLayout& layout, std::byte* pool,
                                            const StepLimits& limits)>
      make_recurrence;

  // Both throw Error for a shape that this back end has no kernel for.
  std::function<ExpertsMemory(const ExpertsShape& shape, int max_rows)> experts_memory;
  std::function<std::unique_ptr<Experts>(const ExpertsOptions& options)> make_experts;

  // Names all that the hardware and its driver contribute to a result's bits.
  std::string arithmetic;

  std::unique_ptr<Diagnostics> diagnostics;

  std::unique_ptr<Collectives> collectives;  // Null unless it shares the model with others.
};

// With no count given, uses as many threads as the affinity mask and the cgroup's quota allow.
Backend open_cpu_backend(std::optional<int> threads);

// Returns nothing if the machine has no NVIDIA GPU. Throws Error if it has one that cannot be used:
// a GPU box never falls back to the CPU silently. `weight_type` is the checkpoint's, and decides
// the activation type.
std::optional<Backend> open_cuda_backend(DType weight_type, const GpuOptions& options = {});

// Opens the first `count` GPUs, which must be alike, with collectives between them.
std::vector<Backend> open_cuda_backends(int count, DType weight_type, const GpuOptions& options);

}  // namespace oriel
