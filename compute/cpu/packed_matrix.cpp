#include "compute/cpu/packed_matrix.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "compute/matrix_source.h"
#include "compute/read_float.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

// The source is handed back after each round of this size, which bounds what is resident twice.
constexpr std::size_t kRoundBytes = std::size_t{16} << 20;

// Inputs that are transposed at a time: their part of a panel stays in the first-level cache.
constexpr int kPackDepth = 128;

DType common_type(const MatrixSource& source) {
  const DType first = source.parts.front().type;
  const auto same = [&](const HostTensor& part) { return part.type == first; };
  return std::ranges::all_of(source.parts, same) ? first : DType::kF32;
}

float scale_of(const HostTensor& part, std::int64_t row, int input) {
  return read_float(part.scales.of(row, input), part.scales.type);
}

template <std::size_t Bytes>
void copy_strided(const std::byte* from, std::size_t from_step, std::byte* to, std::size_t to_step,
                  int count) {
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, Bytes);
}

}  // namespace

PackedMatrix::PackedMatrix(const MatrixSource& source, PanelShape shape, WeightArena& arena,
                           ThreadPool& pool)
    : Matrix(outputs_of(source), inputs_of(source)),
      shape_(shape),
      type_(common_type(source)),
      weights_(arena.take(panels() * panel_bytes())) {
  if (!source.bias.empty()) {
    expect(std::ssize(source.bias) == outputs(), "a bias has one value an output");
    bias_.resize(static_cast<std::size_t>(panels()) * shape_.width);
    std::ranges::copy(source.bias, bias_.begin());
  }
  if (type_ == DType::kF8) pack_scales(source);
  const int round = std::max(static_cast<int>(kRoundBytes / panel_bytes()), pool.threads());
  for (int first = 0; first < panels(); first += round) {
    const int count = std::min(round, panels() - first);
    pool.for_each_row(count, std::int64_t{shape_.width} * depth(),
                      [&](int i) { pack_panel(source, first + i); });
    release_outputs(source, first * shape_.width, count * shape_.width);
  }
}

// Two vectors of bf16 are interleaved, so that one load, a shift and a mask widen both.
int PackedMatrix::slot_of(int output) const {
  const int column = output % shape_.width;
  if (type_ != DType::kBF16) return column;
  if (paired()) return 2 * column;
  const int in_pair = column % (2 * shape_.lanes);
  return column - in_pair + 2 * (in_pair % shape_.lanes) + in_pair / shape_.lanes;
}

void PackedMatrix::pack_panel(const MatrixSource& source, int index) {
  const std::size_t element = size_of(type_);
  const std::size_t to_step = element * shape_.width;
  const int end = std::min((index + 1) * shape_.width, outputs());
  for (int input = 0; input < inputs(); input += kPackDepth) {
    const int count = std::min(kPackDepth, inputs() - input);
    const HostTensor* part = source.parts.data();
    std::int64_t row = std::int64_t{index} * shape_.width;
    for (int output = index * shape_.width; output < end; ++output, ++row) {
      while (row >= outputs_of(source, *part)) row -= outputs_of(source, *part++);
      const std::size_t size = size_of(part->type);
      const std::size_t from_step = source.transposed ? size * part->cols : size;
      const std::byte* from =
          part->data + row * (source.transposed ? size : size * part->cols) + input * from_step;
      std::byte* to =
          weights_.get() + index * panel_bytes() + input * to_step + slot_of(output) * element;
      if (paired()) {
        copy_strided<2>(from, 2 * from_step, to, 2 * to_step, (count + 1) / 2);
        copy_strided<2>(from + from_step, 2 * from_step, to + element, 2 * to_step, count / 2);
      } else if (element == 1) {
        copy_strided<1>(from, from_step, to, to_step, count);
      } else if (element == 2) {
        copy_strided<2>(from, from_step, to, to_step, count);
      } else if (size == 4) {
        copy_strided<4>(from, from_step, to, to_step, count);
      } else {
        for (int i = 0; i < count; ++i) {
          float value = read_float(from + i * from_step, part->type);
          if (part->type == DType::kF8) value *= scale_of(*part, row, input + i);
          std::memcpy(to + i * to_step, &value, sizeof value);
        }
      }
    }
  }
}

void PackedMatrix::pack_scales(const MatrixSource& source) {
  expect(!source.transposed, "FP8 weights are stored by output");
  for (const HostTensor& part : source.parts) {
    const BlockScales& grid = part.scales;
    if (grid.grid_cols > 1)
      scale_run_ = std::gcd(scale_run_, std::gcd(grid.block_cols, grid.first_col));
  }
  if (scale_run_ == 0) scale_run_ = depth();
  expect(scale_run_ % kDepthStep == 0, "a step of depth has one scale");
  scales_.resize(scales_at(panels(), 0));
  int output = 0;
  for (const HostTensor& part : source.parts) {
    for (int row = 0; row < part.rows; ++row, ++output) {
      for (int input = 0; input < inputs(); input += scale_run_) {
        scales_[scales_at(output / shape_.width, input) + slot_of(output)] =
            scale_of(part, row, input);
      }
    }
  }
}

void PackedMatrix::read_row(int output, float scale, bool accumulate, float* out) const {
  expect(type_ != DType::kF8, "a table of embeddings is not quantised");
  const std::byte* from = panel(output / shape_.width) + slot_of(output) * size_of(type_);
  const std::size_t step = size_of(type_) * shape_.width;
  for (int i = 0; i < inputs(); ++i) {
    const std::size_t offset = paired() ? i / 2 * 2 * step + i % 2 * size_of(type_) : i * step;
    const float value = scale * read_float(from + offset, type_);
    out[i] = accumulate ? out[i] + value : value;
  }
}

}  // namespace oriel::cpu
