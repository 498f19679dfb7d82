// Every kernel starts through launch(). This header also gives a thread its indices in the grid.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "compute/cuda/runtime/gpu.h"
#include "compute/cuda/runtime/status.h"
#include "compute/cuda/runtime/stream.h"
#include "config/error.h"

namespace oriel::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

template <typename Integer>
__host__ __device__ constexpr Integer divide_up(Integer count, int unit) {
  return (count + unit - 1) / unit;
}

// The fewest whole warps that give each of `items` a thread, up to `limit` threads.
constexpr int threads_for(int items, int limit) {
  return items >= limit ? limit : divide_up(items, kWarpSize) * kWarpSize;
}

// Grids and blocks are one-dimensional, since only a grid's x dimension can exceed 65,535.
struct Grid {
  std::int64_t blocks = 0;
  int threads = 0;
  std::size_t shared_bytes = 0;
  bool starts_early = false;  // Programmatic dependent launch: see await_earlier_kernels().
};

__device__ __forceinline__ int block_index() { return static_cast<int>(blockIdx.x); }
__device__ __forceinline__ int block_threads() { return static_cast<int>(blockDim.x); }
__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

// An empty grid does nothing. `action` completes "CUDA failed to ...".
template <typename... Parameters, typename... Arguments>
void launch(const char* action, void (*kernel)(Parameters...), const Grid& grid,
            const Stream& stream, const Arguments&... arguments) {
  constexpr std::size_t kSharedWithoutOptIn = 48 << 10;
  if (grid.blocks == 0) return;
  expect(grid.blocks <= INT32_MAX, "a grid has fewer than 2^31 blocks");
  if (grid.shared_bytes > kSharedWithoutOptIn) {
    allow_shared_memory(action, reinterpret_cast<const void*>(kernel), grid.shared_bytes);
  }
  stream.note_launch(action);
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream.handle();
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  config.attrs = &early;
  config.numAttrs = grid.starts_early && stream.allows_early_starts() ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), action);
}

}  // namespace oriel::cuda
