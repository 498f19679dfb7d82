// The layout of one expert, which is the same on the GPU and in pinned memory: two matrices, each
// with a bias. In `gate_up`, all the gate outputs come before the up outputs.
#pragma once

#include <cstddef>

#include "compute/cuda/matmul/weight_layout.h"
#include "compute/experts.h"

namespace oriel::cuda {

struct ExpertLayout {
  // Throws Error for a shape that there is no kernel for.
  explicit ExpertLayout(const ExpertsShape& shape);

  WeightLayout gate_up;
  WeightLayout down;
  std::size_t bytes = 0;
};

}  // namespace oriel::cuda
