#include "compute/cpu/matmul/packed_matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "compute/cpu/matmul/matmul_kernel.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

// The checkpoint's pages are released after each round of this size, so little is resident twice.
constexpr std::size_t kRoundBytes = std::size_t{16} << 20;

// This many inputs are transposed at a time, so that their part of a panel stays in the L1 cache.
constexpr int kPackDepth = 128;

static_assert(kMatmulScratchFloats <= kKernelScratchFloats);

DType kept_type(const HostTensor& part) {
  return part.type.is(kFloatWeights) || part.type.is(kFp8Weights) ? part.type.values : DType::kBF16;
}

DType common_type(const MatrixSource& source) {
  const DType first = kept_type(source.parts.front());
  const auto same = [&](const HostTensor& part) { return kept_type(part) == first; };
  return std::ranges::all_of(source.parts, same) ? first : DType::kF32;
}

// How many neighbouring inputs share a scale in every part. A tensor that stands for one not yet
// read has no grid, and counts as having the most scales there can be.
int scale_run_of(const MatrixSource& source) {
  int run = 0;
  for (const HostTensor& part : source.parts) {
    const BlockScales& grid = part.scales;
    if (grid.data == nullptr) return kScaleRun;
    if (grid.grid_cols > 1) run = std::gcd(run, std::gcd(grid.block_cols, grid.first_col));
  }
  return run > 0 ? run : round_up(inputs_of(source), kDepthStep);
}

template <std::size_t Bytes>
void copy_strided(const std::byte* from, std::size_t from_step, std::byte* to, std::size_t to_step,
                  int count) {
#pragma GCC unroll 8
  for (int i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, Bytes);
}

}  // namespace

PackedMatrix::PackedMatrix(Isa isa, const MatrixSource& source, WeightArena& arena,
                           ThreadPool& pool)
    : CpuMatrix(source, matmul_kernel(isa).panel.width),
      kernel_(matmul_kernel(isa)),
      shape_(kernel_.panel),
      type_(common_type(source)),
      weights_(arena.take(panels() * panel_bytes(), source.gated)) {
  if (!source.bias.empty()) {
    expect(std::ssize(source.bias) == outputs(), "a bias has one value an output");
    bias_.resize(static_cast<std::size_t>(panels()) * shape_.width);
    std::ranges::copy(source.bias, bias_.begin());
  }
  if (type_ == DType::kF8) pack_scales(source);
  const auto pack = [&](const HostTensor& part, int own, int count, int output) {
    if (part.type == type_) return copy_outputs(part, source.transposed, own, count, output);
    decode_outputs(source, part, own, count, output);
  };
  const int round = std::max(static_cast<int>(kRoundBytes / panel_bytes()), pool.threads());
  for (int first = 0; first < panels(); first += round) {
    const int count = std::min(round, panels() - first);
    pool.for_each_row(count, std::int64_t{shape_.width} * depth(), [&](int i) {
      for_each_part(source, (first + i) * shape_.width, (first + i + 1) * shape_.width, pack);
    });
    release_outputs(source, first * shape_.width, count * shape_.width);
  }
}

MatrixMemory PackedMatrix::memory(Isa isa, const MatrixSource& source) {
  const DType type = common_type(source);
  const int inputs = inputs_of(source);
  const std::size_t scales = type == DType::kF8 ? ceil_div(inputs, scale_run_of(source)) : 0;
  return {(size_of(type) * round_up(inputs, kDepthStep) + sizeof(float) * scales) *
              round_up(outputs_of(source), matmul_kernel(isa).panel.width),
          matmul_kernel(isa).panel.pairs && type == DType::kBF16 ? pair_bytes(inputs) : 0};
}

TaskSizes PackedMatrix::task_sizes() const {
  if (!paired()) return {};
  return {.block_rows = kPairedBlockRows, .unprepared_rows = 2};
}

std::size_t PackedMatrix::prepared_bytes() const { return paired() ? pair_bytes(inputs()) : 0; }

void PackedMatrix::prepare(const float* in, std::byte* row) const {
  kernel_.round_to_pairs(in, inputs(), reinterpret_cast<float*>(row));
}

void PackedMatrix::multiply(Tensor in, PreparedRows prepared, Range outputs, Tensor out,
                            float* scratch) const {
  kernel_.multiply(in, prepared, *this, panels_of(outputs), out, scratch);
}

// Two vectors of bf16 are interleaved, so that one load, a shift and a mask widen both.
int PackedMatrix::slot_of(int output) const {
  const int column = output % shape_.width;
  if (type_ != DType::kBF16) return column;
  if (paired()) return 2 * column;
  const int in_pair = column % (2 * shape_.lanes);
  return column - in_pair + 2 * (in_pair % shape_.lanes) + in_pair / shape_.lanes;
}

std::byte* PackedMatrix::start_of(int output) const {
  return weights_.get() + output / shape_.width * panel_bytes() + slot_of(output) * size_of(type_);
}

std::size_t PackedMatrix::offset_of(int input) const {
  const std::size_t in_pair = paired() ? input % 2 : 0;
  return ((input - in_pair) * shape_.width + in_pair) * size_of(type_);
}

void PackedMatrix::copy_outputs(const HostTensor& part, bool transposed, int first, int count,
                                int output) {
  const std::size_t element = size_of(type_);
  const std::size_t to_step = element * shape_.width;
  const std::size_t from_step = transposed ? element * part.stride() : element;
  const std::size_t output_step = transposed ? element : element * part.stride();
  const auto copy = element == 1   ? copy_strided<1>
                    : element == 2 ? copy_strided<2>
                                   : copy_strided<4>;
  for (int input = 0; input < inputs(); input += kPackDepth) {
    const int size = std::min(kPackDepth, inputs() - input);
    for (int i = 0; i < count; ++i) {
      const std::byte* const from = part.data + (first + i) * output_step + input * from_step;
      std::byte* const to = start_of(output + i) + offset_of(input);
      if (paired()) {
        copy(from, 2 * from_step, to, 2 * to_step, (size + 1) / 2);
        copy(from + from_step, 2 * from_step, to + element, 2 * to_step, size / 2);
      } else {
        copy(from, from_step, to, to_step, size);
      }
    }
  }
}

void PackedMatrix::decode_outputs(const MatrixSource& source, const HostTensor& part, int first,
                                  int count, int output) {
  std::vector<float> weights(inputs());
  for (int i = 0; i < count; ++i) {
    decode_output(source, part, first + i, weights);
    std::byte* const start = start_of(output + i);
    for (int input = 0; input < inputs(); ++input) {
      if (type_ == DType::kF32) {
        std::memcpy(start + offset_of(input), &weights[input], sizeof(float));
      } else {
        const std::uint16_t bits = nearest_bf16(weights[input]);
        std::memcpy(start + offset_of(input), &bits, sizeof bits);
      }
    }
  }
}

void PackedMatrix::pack_scales(const MatrixSource& source) {
  expect(!source.transposed, "FP8 weights are stored by output");
  scale_run_ = scale_run_of(source);
  expect(scale_run_ % kDepthStep == 0, "a step of depth has one scale");
  scales_.resize(scales_at(panels(), 0));
  int output = 0;
  for (const HostTensor& part : source.parts) {
    for (int row = 0; row < part.rows; ++row, ++output) {
      for (int input = 0; input < inputs(); input += scale_run_) {
        scales_[scales_at(output / shape_.width, input) + slot_of(output)] =
            read_float(part.scales.of(row, input), part.scales.type);
      }
    }
  }
}

void PackedMatrix::read_row(int output, float scale, bool accumulate, float* out) const {
  expect(type_ != DType::kF8, "a table of embeddings is not quantised");
  const std::byte* const start = start_of(output);
  for (int i = 0; i < inputs(); ++i) {
    const float value = scale * read_float(start + offset_of(i), type_);
    out[i] = accumulate ? out[i] + value : value;
  }
}

}  // namespace oriel::cpu
