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

// Prepared rows of pairs need no scratch memory, so a call may have many more.
inline constexpr int kPairedBlockRows = 720;

// Returns the size of a row of bf16 pairs. An odd number of cache lines spreads rows over the
// cache's sets.
constexpr std::size_t pair_bytes(int inputs) {
  return (ceil_div(inputs, 32) | 1) * std::size_t{64};
}

struct MatmulKernel {
  PanelShape panel;

  // Computes the columns of `out` that `panels` hold. `in` has at most kMatmulBlockRows rows,
  // or kPairedBlockRows if they are prepared.
  void (*multiply)(Tensor in, PreparedRows prepared, const PackedMatrix& matrix, Range panels,
                   Tensor out, float* scratch);
  // Rounds a row to bf16. It is null unless weights are paired.
  void (*round_to_pairs)(const float* in, int count, float* pairs) = nullptr;
};

const MatmulKernel& matmul_kernel(Isa isa);

}  // namespace oriel::cpu
