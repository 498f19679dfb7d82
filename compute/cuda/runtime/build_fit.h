// Checks that this program was built for the GPU in use. Otherwise the driver would silently
// JIT-compile our PTX and cuBLAS's, and run code that was written for an older GPU.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "compute/cuda/runtime/gpu.h"

namespace oriel::cuda {

struct CudaBuild {
  std::string nvcc;                    // The compiler's version.
  std::string compiled_gpus;           // GPUs with machine code, as in "sm_80 sm_90a".
  std::string known_gpus;              // GPUs that nvcc and its cuBLAS know, as in "80 86 90".
  std::array<int, 2> own_cublas{};     // The toolkit's cuBLAS version: major and minor.
  std::array<int, 2> loaded_cublas{};  // The version of the cuBLAS in use.
  std::string cublas_path;
};

// Describes this build, except on the emulator. It loads cuBLAS (no driver needed) or throws Error.
std::optional<CudaBuild> this_build();

// Returns what is wrong and what to do about it, or nothing if the build suits the GPU.
std::optional<std::string> misfit(const CudaBuild& build, const Gpu& gpu);

// Throws this build's misfit as an Error, unless ORIEL_CUDA_ALLOW_PTX is 1.
void check_build_fits(const Gpu& gpu);

}  // namespace oriel::cuda
