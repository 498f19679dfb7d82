// Whether this program was built for a GPU. If it was not, the driver would compile its PTX and
// cuBLAS's without a word, and run code that was written for an older GPU.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "compute/cuda/runtime/gpu.h"

namespace oriel::cuda {

struct CudaBuild {
  std::string nvcc;                 // Its version.
  std::string compiled_gpus;        // Those with machine code, as in "sm_80 sm_90a".
  std::string known_gpus;           // Those that this nvcc and its cuBLAS know, as in "80 86 90".
  std::array<int, 2> own_cublas{};  // The major and minor version of the toolkit's cuBLAS,
  std::array<int, 2> loaded_cublas{};  // and of the one in use.
  std::string cublas_path;
};

// Loads cuBLAS, which needs no driver, and throws Error if it cannot. Empty on the emulator.
std::optional<CudaBuild> this_build();

// What is wrong and what to do about it, or nothing if the build suits the GPU.
std::optional<std::string> misfit(const CudaBuild& build, const Gpu& gpu);

// Throws this build's misfit as an Error, unless ORIEL_CUDA_ALLOW_PTX is 1.
void check_build_fits(const Gpu& gpu);

}  // namespace oriel::cuda
