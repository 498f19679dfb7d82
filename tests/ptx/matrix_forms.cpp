// ldmatrix and mma. In both, lane 4 * g + t holds elements 2 * t and 2 * t + 1 of row g of an
// 8 x 8 matrix.
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "tests/kernels/half.h"
#include "tests/ptx/addresses.h"
#include "tests/ptx/forms.h"

namespace oriel::ptx {
namespace {

constexpr int kSide = 8;
constexpr std::uint32_t kRowBytes = 16;

// Lanes 8 * i to 8 * i + 7 give the addresses of the rows of matrix i.
template <bool kTransposed>
void load_four_matrices(Warp& warp, const Instruction& step) {
  const Lanes<std::byte*> rows = locate(
      warp, {Space::kShared, step.operands[4], step.offset, kRowBytes, Use::kLoad}, kWholeWarp);
  for (int i = 0; i < 4; ++i) {
    std::uint16_t matrix[kSide][kSide];
    for (int row = 0; row < kSide; ++row)
      std::memcpy(matrix[row], rows[kSide * i + row], kRowBytes);
    Plane& to = warp[step.operands[i]];
    for (int g = 0; g < kSide; ++g) {
      for (int t = 0; t < 4; ++t) {
        to[4 * g + t] = kTransposed ? std::uint32_t{matrix[2 * t + 1][g]} << 16 | matrix[2 * t][g]
                                    : std::uint32_t{matrix[g][2 * t + 1]} << 16 | matrix[g][2 * t];
      }
    }
  }
}

// The low and the high elements of each lane's pair.
template <DType T>
std::array<Lanes<double>, 2> widened(const Plane& pairs) {
  std::array<Lanes<double>, 2> halves;
  for (int lane = 0; lane < kLanes; ++lane) {
    halves[0][lane] = from_half(T, static_cast<std::uint16_t>(pairs[lane]));
    halves[1][lane] = from_half(T, pairs[lane] >> 16);
  }
  return halves;
}

// d (16 x 8) = a (16 x 16) * b (16 x 8) + c. The operands are d[4], a[4], b[2] and c[4].
//   a[i] has the rows from 8 * (i % 2), and the columns from 8 * (i / 2).
//   b[i] has the rows from 8 * i, transposed.
//   In c[i] and d[i], lane 4 * g + t has row g + 8 * (i / 2) and column 2 * t + i % 2.
// Like a GPU, and like the emulator, it sums with more than fp32's precision and then truncates.
template <DType T>
void multiply_matrices(Warp& warp, const Instruction& step) {
  using Four = double __attribute__((vector_size(32)));
  const auto pairs = [&](int operand) { return widened<T>(warp[step.operands[operand]]); };
  const std::array a = {pairs(4), pairs(5), pairs(6), pairs(7)};
  const std::array b = {pairs(8), pairs(9)};

  std::array<Lanes<double>, 4> sums;
  Four b_rows[16][2];  // Each row's even columns, and its odd ones.
  for (int k = 0; k < 16; ++k) {
    const double* const row = &b[k / 8][k % 2][k % 8 / 2];
    for (int odd = 0; odd < 2; ++odd) {
      b_rows[k][odd] = Four{row[4 * odd], row[4 * odd + 8], row[4 * odd + 16], row[4 * odd + 24]};
    }
  }
  for (int g = 0; g < kSide; ++g) {
    Four totals[4] = {};
#pragma GCC unroll 16
    for (int k = 0; k < 16; ++k) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        totals[i] += a[i / 2 + k / 8 * 2][k % 2][4 * g + k % 8 / 2] * b_rows[k][i % 2];
      }
    }
    for (int i = 0; i < 4; ++i) std::memcpy(&sums[i][4 * g], &totals[i], sizeof(Four));
  }
  for (int i = 0; i < 4; ++i) {
    const Plane& c = warp[step.operands[10 + i]];
    for (int lane = 0; lane < kLanes; ++lane) sums[i][lane] += std::bit_cast<float>(c[lane]);
  }
  for (int i = 0; i < 4; ++i) {
    Plane& d = warp[step.operands[i]];
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto nearest = static_cast<float>(sums[i][lane]);
      const bool is_larger = std::fabs(static_cast<double>(nearest)) > std::fabs(sums[i][lane]);
      d[lane] = std::bit_cast<std::uint32_t>(nearest) - (is_larger ? 1 : 0);
    }
  }
}

}  // namespace

void add_matrix_forms(FormTable& table) {
  const std::string load = "ldmatrix.sync.aligned.m8n8.x4";
  table.add(load + ".shared.b16", "4a", {load_four_matrices<false>, Flow::kWarpWide});
  table.add(load + ".trans.shared.b16", "4a", {load_four_matrices<true>, Flow::kWarpWide});
  const std::string mma = "mma.sync.aligned.m16n8k16.row.col.f32";
  table.add(mma + ".bf16.bf16.f32", "4424", {multiply_matrices<DType::kBF16>, Flow::kWarpWide});
  table.add(mma + ".f16.f16.f32", "4424", {multiply_matrices<DType::kF16>, Flow::kWarpWide});
}

}  // namespace oriel::ptx
