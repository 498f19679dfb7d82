// Top-k routing: finds a row's experts and their softmax weights from its router logits.
#pragma once

#include "compute/cuda/elements.cuh"
#include "compute/cuda/experts/routing_kernels.h"
#include "compute/cuda/reduce.cuh"

namespace oriel::cuda {

struct Choice {
  int expert = 0;
  float weight = 0;
};

// Returns a sort key that is larger for a larger logit, and on a tie for a lower index. NaN has a
// place in this order too, so a row always gets distinct experts that exist.
__device__ __forceinline__ std::uint64_t preference(float logit, int expert) {
  const std::uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);
  const std::uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
  return std::uint64_t{ordered} << 32 | ~static_cast<std::uint32_t>(expert);
}

// A whole warp calls this. Lane j receives the j-th best expert.
__device__ __forceinline__ Choice choose_experts(const Router& router, int row) {
  const auto* const logits = reinterpret_cast<const float*>(address_of(router.logits, row, 0));
  const auto logit_of = [&](int expert) { return load_vector<float>(logits + expert); };
  const int experts = router.logits.cols;
  const int lane = lane_index();
  int mine = 0;
  std::uint64_t last = 0;
#pragma unroll 1
  for (int j = 0; j < router.per_token; ++j) {
    std::uint64_t best = 0;
#pragma unroll 4
    for (int expert = lane; expert < experts; expert += kWarpSize) {
      const std::uint64_t key = preference(logit_of(expert), expert);
      if ((j == 0 || key < last) && key > best) best = key;
    }
    const auto my_logit = static_cast<std::uint32_t>(best >> 32);
    const std::uint32_t logit = __reduce_max_sync(kAllLanes, my_logit);
    const std::uint32_t index =
        __reduce_max_sync(kAllLanes, my_logit == logit ? static_cast<std::uint32_t>(best) : 0);
    last = std::uint64_t{logit} << 32 | index;
    if (lane == j) mine = static_cast<int>(~index);
  }

  const float largest = __shfl_sync(kAllLanes, logit_of(mine), 0);
  const float share = lane < router.per_token ? expf(logit_of(mine) - largest) : 0;
  // The _rn intrinsics prevent FMA contraction, so every kernel that inlines this rounds alike.
  float total = share;
  if (!router.normalize) {
    total = 0;
#pragma unroll 1
    for (int i = lane; i < experts; i += kWarpSize) {
      total = __fadd_rn(total, expf(logit_of(i) - largest));
    }
  }
  float weight =
      __fdividef(share, reduce_lanes(total, [](float a, float b) { return __fadd_rn(a, b); }));
  if (router.expert_scales.data != nullptr) weight *= load_element(router.expert_scales, 0, mine);
  return {mine, weight};
}

}  // namespace oriel::cuda
