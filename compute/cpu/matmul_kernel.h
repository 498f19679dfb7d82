// One thread's share of a matmul. Every output starts from its bias and takes one multiply-add for
// each input, in order, so no way of cutting the work into blocks can change a bit.
#pragma once

#include "compute/cpu/isa.h"
#include "compute/cpu/packed_matrix.h"

namespace oriel::cpu {

// A block's activations are copied into scratch memory that stays in the second-level cache.
inline constexpr int kMatmulBlockRows = 132;
inline constexpr int kMatmulScratchFloats = kMatmulBlockRows * 768;

struct MatmulKernel {
  PanelShape panel;

  // Computes the columns of `out` that `panels` hold. `in` has at most kMatmulBlockRows rows.
  void (*multiply)(Tensor in, const PackedMatrix& matrix, Range panels, Tensor out, float* scratch);
};

const MatmulKernel& matmul_kernel(Isa isa);

}  // namespace oriel::cpu
