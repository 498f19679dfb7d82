// A stream and some memory on the emulated GPU, for kernels that a test writes in place.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "tests/emulator/memory.h"

namespace oriel::emulator {

struct TestGpu {
  static constexpr std::size_t kFloats = 1024;

  TestGpu() {
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(reinterpret_cast<void**>(&memory), kFloats * sizeof(float));
  }
  TestGpu(const TestGpu&) = delete;
  TestGpu& operator=(const TestGpu&) = delete;
  ~TestGpu() {
    cudaDeviceReset();
    cudaFree(memory);
    cudaStreamDestroy(stream);
  }

  template <typename... Parameters, typename... Arguments>
  cudaError_t start(dim3 grid, dim3 block, std::size_t shared_bytes, void (*kernel)(Parameters...),
                    Arguments... arguments) {
    const cudaLaunchConfig_t config{grid, block, shared_bytes, stream};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
  }

  // Runs one block on `memory`, which a test may then read, unlike a real GPU's.
  cudaError_t run(int threads, void (*kernel)(float*)) {
    const cudaError_t status = start(1, threads, kFloats * sizeof(float), kernel, memory);
    return status != cudaSuccess ? status : cudaStreamSynchronize(stream);
  }

  cudaStream_t stream = nullptr;
  float* memory = nullptr;
};

}  // namespace oriel::emulator
