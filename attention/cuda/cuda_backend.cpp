#include <utility>

#include "attention/backend.h"
#include "attention/cuda/cuda_attention.h"
#include "attention/cuda/cuda_recurrence.h"
#include "compute/cuda/build_fit.h"
#include "compute/cuda/card_diagnostics.h"
#include "compute/cuda/card_memory.h"
#include "compute/cuda/cuda_experts.h"
#include "compute/cuda/nccl_collectives.h"

namespace oriel {
namespace {

// Enough rows to keep tensor cores busy, and few enough that running streams wait little.
constexpr int kGpuPrefillLength = 4096;

// The number of multiprocessors decides how sums are split, and the driver may compile our kernels.
std::string describe_arithmetic(const cuda::CudaDevice& device) {
  return device.description() + ", " + std::to_string(device.card().multiprocessors) +
         " multiprocessors, driver " + std::to_string(cuda::driver_version());
}

Backend make_backend(cuda::Card card, DType weight_type, const GpuOptions& options) {
  cuda::check_build_fits(card);
  auto device = std::make_unique<cuda::CudaDevice>(std::move(card), weight_type, options);
  const auto make_attention = [gpu = device.get()](const PoolLayout& layout, std::byte* pool,
                                                   const StepLimits& limits) {
    return std::make_unique<cuda::CudaAttention>(*gpu, layout, pool, limits);
  };
  const auto make_recurrence = [gpu = device.get()](const PoolLayout& layout, std::byte* pool,
                                                    const StepLimits& limits) {
    return std::make_unique<cuda::CudaRecurrence>(*gpu, layout, pool, limits);
  };
  const auto make_experts = [gpu = device.get()](const ExpertsOptions& experts) {
    return cuda::make_experts(*gpu, experts);
  };
  auto memory = cuda::make_card_memory(device->stream());
  std::string arithmetic = describe_arithmetic(*device);
  auto diagnostics = cuda::make_diagnostics(*device);
  return Backend{std::move(device), make_attention,        kGpuPrefillLength,
                 make_recurrence,   cuda::experts_memory,  make_experts,
                 std::move(memory), std::move(arithmetic), std::move(diagnostics)};
}

}  // namespace

std::optional<Backend> open_cuda_backend(DType weight_type, const GpuOptions& options) {
  std::optional<cuda::Card> card = cuda::find_card();
  if (!card) return std::nullopt;
  return make_backend(std::move(*card), weight_type, options);
}

std::vector<Backend> open_cuda_backends(int count, DType weight_type, const GpuOptions& options) {
  std::vector<Backend> backends;
  std::vector<cuda::CudaDevice*> devices;
  for (cuda::Card& card : cuda::find_cards(count)) {
    cuda::open_card(card);
    backends.push_back(make_backend(std::move(card), weight_type, options));
    devices.push_back(static_cast<cuda::CudaDevice*>(backends.back().device.get()));
  }
  if (devices.size() < 2) return backends;
  std::vector<std::unique_ptr<Collectives>> ranks = cuda::connect_cards(devices);
  for (int rank = 0; rank < count; ++rank) backends[rank].collectives = std::move(ranks[rank]);
  return backends;
}

}  // namespace oriel
