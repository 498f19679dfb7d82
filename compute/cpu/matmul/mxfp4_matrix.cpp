#include "compute/cpu/matmul/mxfp4_matrix.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "compute/cpu/experts/expert_kernels.h"
#include "compute/cpu/matmul/matmul_kernel.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

// This many runs are transposed at a time, so that their part of a panel stays in the L1 cache.
constexpr int kPackRuns = 16;

void scatter_words(const std::byte* from, int column, Mxfp4Layout layout, std::byte* run) {
#pragma GCC unroll 4
  for (std::ptrdiff_t unit = 0; unit < kMxfp4CodeBytes / 4; ++unit) {
    std::uint32_t codes = 0;
    std::memcpy(&codes, from + unit * 4, 4);
    if (layout.lookup == Mxfp4Lookup::kPairs) {
      codes = (codes & 0xF00FF00FU) | (codes & 0x00F000F0U) << 4 | (codes & 0x0F000F00U) >> 4;
      codes = (codes & 0xFF0000FFU) | (codes & 0x0000FF00U) << 8 | (codes & 0x00FF0000U) >> 8;
    }
    std::memcpy(run + (unit * layout.width() + column) * 4, &codes, 4);
  }
}

// Each 128 bits hold four lanes of one vector, and then the same four of the next.
int shuffled_slot(int column, int lanes) {
  const int lane = column % lanes;
  const int vector = column / lanes;
  return vector / 2 * 2 * lanes + lane / 4 * 8 + vector % 2 * 4 + lane % 4;
}

// A unit's middle codes change places, so that its low nibbles are its first two inputs.
void scatter_halves(const std::byte* from, int slot, Mxfp4Layout layout, std::byte* run) {
#pragma GCC unroll 8
  for (std::ptrdiff_t unit = 0; unit < kMxfp4CodeBytes / 2; ++unit) {
    std::uint16_t codes = 0;
    std::memcpy(&codes, from + unit * 2, 2);
    codes = (codes & 0xF00FU) | (codes & 0x00F0U) << 4 | (codes & 0x0F00U) >> 4;
    std::memcpy(run + (unit * layout.width() + slot) * 2, &codes, 2);
  }
}

}  // namespace

Mxfp4Matrix::Mxfp4Matrix(Isa isa, const MatrixSource& source, WeightArena& arena, ThreadPool& pool)
    : CpuMatrix(source, expert_kernels(isa).layout.width()),
      kernels_(expert_kernels(isa)),
      round_to_pairs_(matmul_kernel(isa).round_to_pairs),
      layout_(expert_kernels(isa).layout),
      weights_(arena.take(panels() * panel_bytes())),
      bias_(static_cast<std::size_t>(panels()) * panel_width()) {
  expect(inputs() % kMxfp4Run == 0 && !source.transposed, "an MXFP4 matrix has rows of whole runs");
  expect(source.bias.empty() || std::ssize(source.bias) == outputs(),
         "a bias has one value an output");
  std::ranges::copy(source.bias, bias_.begin());
  pool.for_each_row(panels(), static_cast<std::int64_t>(panel_bytes()), [&](int index) {
    for_each_part(source, index * panel_width(), (index + 1) * panel_width(),
                  [&](const HostTensor& part, int own, int count, int output) {
                    pack_outputs(part, own, count, output);
                  });
  });
  release_outputs(source, 0, outputs());
}

MatrixMemory Mxfp4Matrix::memory(Isa isa, const MatrixSource& source) {
  const std::size_t runs = inputs_of(source) / kMxfp4Run;
  return {runs * (kMxfp4CodeBytes + 1) *
              round_up(outputs_of(source), expert_kernels(isa).layout.width()),
          matmul_kernel(isa).panel.pairs ? pair_bytes(inputs_of(source)) : 0};
}

std::size_t Mxfp4Matrix::prepared_bytes() const {
  return round_to_pairs_ != nullptr ? pair_bytes(inputs()) : 0;
}

void Mxfp4Matrix::prepare(const float* in, std::byte* row) const {
  round_to_pairs_(in, inputs(), reinterpret_cast<float*>(row));
}

void Mxfp4Matrix::multiply(Tensor in, PreparedRows prepared, Range outputs, Tensor out,
                           float* /*scratch*/) const {
  if (round_to_pairs_ != nullptr)
    in = {prepared.data, DType::kF32, in.rows, in.cols / 2,
          static_cast<int>(prepared.stride / sizeof(float))};
  kernels_.multiply(in, *this, panels_of(outputs), out);
}

// The outputs must all be in one panel.
void Mxfp4Matrix::pack_outputs(const HostTensor& part, int first_row, int count, int output) {
  // These are copies, since the compiler must assume that a store of bytes changes any member.
  const Mxfp4Layout layout = layout_;
  const std::byte* const blocks = part.row(first_row);
  const std::byte* const scales = part.scales.of(first_row, 0);
  const std::size_t row_runs = part.scales.grid_cols;
  std::byte* const panel = weights_.get() + output / layout.width() * panel_bytes();
  const int first_column = output % layout.width();
  for (int first = 0; first < runs(); first += kPackRuns) {
    const int end = std::min(first + kPackRuns, runs());
    for (int column = first_column; column < first_column + count; ++column) {
      const std::size_t row = (column - first_column) * row_runs;
      const int slot = shuffled_slot(column, layout.lanes);
      for (int r = first; r < end; ++r) {
        std::byte* const run = panel + r * layout.run_bytes();
        const std::byte* const codes = blocks + (row + r) * kMxfp4CodeBytes;
        if (layout.lookup != Mxfp4Lookup::kBytes) {
          scatter_words(codes, column, layout, run);
        } else {
          scatter_halves(codes, slot, layout, run);
        }
        run[layout.width() * kMxfp4CodeBytes + column] = scales[row + r];
      }
    }
  }
}

}  // namespace oriel::cpu
