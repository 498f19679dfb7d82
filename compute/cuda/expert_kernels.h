// The grouped product of sorted pairs with one matrix of their experts, and what follows it: the
// bias, and then either the gated activation or the router's weight.
#pragma once

#include "compute/cuda/expert_layout.h"
#include "compute/cuda/routing_kernels.h"

namespace oriel::cuda {

// The sizes of group that there is a kernel for. The two sum in different orders.
inline constexpr int kSmallGroup = 8;
inline constexpr int kLargeGroup = 128;

struct Gating {
  Activation activation = Activation::kSilu;
  bool clamped = false;  // As ExpertsSource::swiglu_limit says.
  float limit = 0;
};

struct ExpertProduct {
  const std::byte* experts = nullptr;
  std::size_t expert_bytes = 0;
  PackedMatrix matrix;
  const PairGroup* groups = nullptr;
  const std::int32_t* sorted = nullptr;

  // Rows of both are 16-bit, and aligned to 16 bytes. `out` has one for each pair, in whole panels.
  Tensor in;
  int pairs_per_row = 1;  // Of `in`.
  Tensor out;

  const float* weights = nullptr;  // By pair. If null, `gating` applies, and halves the outputs.
  Gating gating;
};

void multiply_groups(const Stream& stream, const ExpertProduct& product, int groups,
                     int group_size);

}  // namespace oriel::cuda
