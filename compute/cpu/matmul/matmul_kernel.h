// One thread's part of a matmul. Every output starts from its bias and takes one multiply-add for
// each input, or one dot product for each pair of them, in order. So no way of cutting the work
// into blocks can change a bit.
#pragma once

#include "compute/cpu/matmul/packed_matrix.h"
#include "compute/cpu/runtime/isa.h"

namespace oriel::cpu {

// A slice of a block's activations, and of the weights in use, is copied into scratch memory that
// stays in the second-level cache.
inline constexpr int kMatmulSliceDepth = 576;
inline constexpr int kMatmulPackedFloats = kMatmulBlockRows * kMatmulSliceDepth;
inline constexpr int kMatmulWidenedFloats = 64 * kMatmulSliceDepth;
inline constexpr int kMatmulScratchFloats = kMatmulPackedFloats + kMatmulWidenedFloats;

struct MatmulKernel {
  PanelShape panel;

  // Computes the columns of `out` that `panels` hold. `in` has at most kMatmulBlockRows rows.
  void (*multiply)(Tensor in, const PackedMatrix& matrix, Range panels, Tensor out, float* scratch);
};

const MatmulKernel& matmul_kernel(Isa isa);

}  // namespace oriel::cpu
