#include "compute/cuda/runtime/status.h"

#include <atomic>
#include <cstdio>
#include <string>

#include "config/error.h"

namespace oriel::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  std::string message = std::string("CUDA failed to ") + action + ": " + cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    message += "; build again on this machine, or with -DORIEL_CUDA_ARCHITECTURES=all";
  }
  if (status == cudaErrorMemoryAllocation) message += std::string("; ") + kToSaveMemory;
  throw Error(message);
}

void check_quietly(cudaError_t status, const char* action) noexcept {
  static std::atomic_flag reported;
  if (status == cudaSuccess || reported.test_and_set()) return;
  std::fprintf(stderr, "CUDA failed to %s: %s\n", action, cudaGetErrorString(status));
}

}  // namespace oriel::cuda
