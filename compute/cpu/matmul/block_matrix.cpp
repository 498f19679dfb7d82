#include "compute/cpu/matmul/block_matrix.h"

#include <algorithm>
#include <cstring>

#include "compute/cpu/rows/row_kernels.h"
#include "compute/cpu/runtime/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/matmul/block_matrix.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/runtime/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlockPanel = 4;

// `weights` is [kBlockPanel][in.cols]. Only the first out.cols of those outputs are kept.
template <int Rows>
void add_block_tile(Tensor in, int first_row, const float* weights, Tensor out) {
  Vec sums[Rows][kBlockPanel];
  for (auto& row : sums) std::fill_n(row, kBlockPanel, splat(0));
  for (int input = 0; input < in.cols; input += kLanes) {
    ORIEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec values = load(row_of(in, first_row + r) + input);
      ORIEL_UNROLL
      for (int o = 0; o < kBlockPanel; ++o) {
        sums[r][o] = hn::MulAdd(values, load(weights + o * in.cols + input), sums[r][o]);
      }
    }
  }
  ORIEL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ORIEL_UNROLL
    for (int o = 0; o < kBlockPanel; ++o) {
      if (o < out.cols) row_of(out, first_row + r)[o] += sum_of_lanes(sums[r][o]);
    }
  }
}

void add_block_products(Tensor in, const float* weights, Tensor out) {
  int row = 0;
  for (; row + 2 <= in.rows; row += 2) add_block_tile<2>(in, row, weights, out);
  if (row < in.rows) add_block_tile<1>(in, row, weights, out);
}

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oriel::cpu {
namespace {

using HWY_NAMESPACE::kBlockPanel;

// Every format's block divides this, and a panel's slice of weights stays in the L1 cache.
constexpr int kBlockSliceDepth = 1024;
static_assert(kBlockPanel * kBlockSliceDepth <= kKernelScratchFloats);

// The checkpoint's pages are released after each round of this many rows.
constexpr int kBlockRoundRows = 2048;

}  // namespace

BlockMatrix::BlockMatrix(Isa isa, const MatrixSource& source, WeightArena& arena, ThreadPool& pool)
    : CpuMatrix(source, kBlockPanel),
      add_products_(ORIEL_FOR_ISA(isa, add_block_products)),
      weights_(arena.take(memory(isa, source).weights, source.gated)),
      bias_(source.bias.begin(), source.bias.end()) {
  expect(inputs() % 32 == 0 && !source.transposed, "a matrix of blocks has rows of whole blocks");
  std::byte* to = weights_.get();
  for (const HostTensor& part : source.parts) {
    if (parts_.empty() || parts_.back().type != part.type) {
      parts_.push_back({to, part.type, 0, part.cols});
    }
    parts_.back().rows += part.rows;
    const std::size_t bytes = part.type.bytes(part.cols);
    for (int first = 0; first < part.rows; first += kBlockRoundRows) {
      const int count = std::min(kBlockRoundRows, static_cast<int>(part.rows) - first);
      pool.for_each_row(count, static_cast<std::int64_t>(bytes), [&](int row) {
        std::memcpy(to + row * bytes, part.row(first + row), bytes);
      });
      to += count * bytes;
      release_outputs(source, part, first, count);
    }
  }
}

MatrixMemory BlockMatrix::memory(Isa /*isa*/, const MatrixSource& source) {
  MatrixMemory all;
  for (const HostTensor& part : source.parts) all.weights += part.type.bytes(part.rows * part.cols);
  return all;
}

std::span<const std::byte> BlockMatrix::first_panel() const {
  const HostTensor& first = parts_.front();
  return bytes_of(rows_of(first, 0, std::min(kBlockPanel, static_cast<int>(first.rows))));
}

void BlockMatrix::decode(int output, int first_input, std::span<float> out) const {
  auto part = parts_.begin();
  for (; output >= part->rows; ++part) output -= static_cast<int>(part->rows);
  const HostTensor slice{part->row(output) + part->type.bytes(first_input), part->type, 1,
                         std::ssize(out)};
  part->type.format->decode(slice, 0, out);
}

void BlockMatrix::multiply(Tensor in, PreparedRows /*prepared*/, Range outputs, Tensor out,
                           float* scratch) const {
  for (int row = 0; row < in.rows; ++row) {
    for (int o = outputs.begin; o < outputs.end; ++o) {
      row_of(out, row)[o] = bias_.empty() ? 0 : bias_[o];
    }
  }
  for (int input = 0; input < inputs(); input += kBlockSliceDepth) {
    const int depth = std::min(kBlockSliceDepth, inputs() - input);
    for (int first = outputs.begin; first < outputs.end; first += kBlockPanel) {
      const int count = std::min(kBlockPanel, outputs.end - first);
      for (int o = 0; o < count; ++o) {
        decode(first + o, input, std::span(scratch + o * depth, depth));
      }
      std::fill(scratch + count * depth, scratch + kBlockPanel * depth, 0.0F);
      add_products_(in.slice_cols(input, depth), scratch, out.slice_cols(first, count));
    }
  }
}

void BlockMatrix::read_row(int output, float scale, bool accumulate, float* out) const {
  float weights[kBlockSliceDepth];
  for (int input = 0; input < inputs(); input += kBlockSliceDepth, out += kBlockSliceDepth) {
    const int depth = std::min(kBlockSliceDepth, inputs() - input);
    decode(output, input, std::span(weights, depth));
    for (int i = 0; i < depth; ++i) {
      out[i] = accumulate ? out[i] + scale * weights[i] : scale * weights[i];
    }
  }
}

}  // namespace oriel::cpu
#endif
