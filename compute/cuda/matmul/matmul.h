// The matmul of rows with a weight matrix, and what follows it: the bias, and then the gated
// activation or the router's weight. Dense layers and experts share its two kernels.
//
// Both kernels add a row's inputs with the same instruction, 16 at a time, in order. So with a
// split of 1 an output has the same bits from either, whatever the other rows are.
#pragma once

#include "compute/cuda/experts/routing_kernels.h"
#include "compute/cuda/matmul/weight_layout.h"
#include "compute/cuda/runtime/gpu.h"

namespace oriel::cuda {

// The sizes of group that there is a kernel for.
inline constexpr int kFewRows = 8;
inline constexpr int kSomeRows = 64;
inline constexpr int kManyRows = 128;

// Halves the outputs: f(the first half) * the second.
struct Gating {
  bool gated = false;
  Activation activation = Activation::kSilu;
  bool clamped = false;  // As ExpertsSource::swiglu_limit says.
  float limit = 0;
};

struct Matmul {
  const std::byte* memory = nullptr;  // What the layout's offsets count from.
  WeightLayout matrix;
  Gating gating;
  Tensor in;  // 16-bit. Its rows are whole chunks, aligned, and finite past the matrix's inputs.
  Tensor out;

  // The rest is for experts, which lie side by side. `out` has a row for each pair.
  std::size_t expert_bytes = 0;
  int pairs_per_row = 1;  // Of `in`.
  const PairGroup* groups = nullptr;
  const std::int32_t* sorted = nullptr;
  const float* pair_weights = nullptr;  // Multiplies the results, if set.
};

inline bool is_in_chunks(const Tensor& rows) {
  return reinterpret_cast<std::uintptr_t>(rows.data) % kChunkBytes == 0 &&
         rows.stride % kChunkInputs == 0;
}

struct MatmulPlan {
  int group_rows = kFewRows;
  int groups = 0;
  int most_rows = kFewRows;  // That a group of kFewRows can have in this step.
  // Into how many parts each sum is cut: among a block's warps for kFewRows, and else among blocks,
  // which leave their parts in `partial_sums`.
  int split = 1;
  float* partial_sums = nullptr;
};

void multiply_few_rows(const Stream& stream, const Matmul& matmul, const MatmulPlan& plan);
void multiply_many_rows(const Stream& stream, const Gpu& gpu, const Matmul& matmul,
                        const MatmulPlan& plan);

inline void multiply(const Stream& stream, const Gpu& gpu, const Matmul& matmul,
                     const MatmulPlan& plan) {
  if (plan.group_rows == kFewRows) return multiply_few_rows(stream, matmul, plan);
  multiply_many_rows(stream, gpu, matmul, plan);
}

// For so few rows that sorting them would cost more than it saves: each block finds its expert from
// the logits. A gated matmul goes from rows to pairs. The other goes from pairs back to rows,
// which it weights and sums, with the bits that sum_pairs gives.
void multiply_unsorted(const Stream& stream, const Matmul& matmul, const Router& router, int split);

// The few-row kernel's shared memory is a ring of this many tiles for each warp.
inline constexpr int kRingTiles = 8;
inline constexpr int kMostFewRowsWarps = 12;

constexpr int ring_bytes(TileFormat format, int rows) {
  return kRingTiles * (tile_bytes(format) + rows * kTileRowBytes);
}

// In the many-row kernel a warp has two panels, and a block has a warp for each 16 rows of a group.
constexpr int panels_in_block(int group_rows) { return group_rows / 8; }

}  // namespace oriel::cuda
