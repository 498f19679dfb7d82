// Reductions over a warp or a block, in a fixed order. Every thread takes part, and every thread
// gets the same bits.
#pragma once

#include "compute/cuda/launch.cuh"
#include "compute/cuda/ptx.cuh"

namespace oriel::cuda {

struct Sum {
  template <typename Value>
  __device__ Value operator()(Value a, Value b) const {
    return a + b;
  }
};

struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ std::uint64_t operator()(std::uint64_t a, std::uint64_t b) const {
    return a > b ? a : b;
  }
};

// Runs a butterfly reduction over each aligned run of kLanes lanes.
template <int kLanes = kWarpSize, typename Value, typename Combine>
__device__ __forceinline__ Value reduce_lanes(Value value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// reduce_block uses this much at the start of shared memory.
inline constexpr std::size_t kReduceBytes = kWarpSize * sizeof(std::uint64_t);

// Zero must be `combine`'s identity. This is also a barrier.
template <typename Value, typename Combine>
__device__ __forceinline__ Value reduce_block(Value value, Combine combine) {
  auto* const by_warp = reinterpret_cast<Value*>(shared_memory());
  value = reduce_lanes(value, combine);
  __syncthreads();  // The reduction before this one has been read.
  if (lane_index() == 0) by_warp[warp_index()] = value;
  __syncthreads();
  const bool present = lane_index() * kWarpSize < block_threads();
  return reduce_lanes(present ? by_warp[lane_index()] : Value{0}, combine);
}

}  // namespace oriel::cuda
