// How one expert lies in memory, on the GPU and in pinned memory alike: its two matrices, each
// with a bias. All the gates come before the ups.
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
