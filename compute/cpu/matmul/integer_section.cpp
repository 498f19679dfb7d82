#include "compute/cpu/matmul/integer_section.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "config/error.h"

namespace oriel::cpu {
namespace {

// The checkpoint's pages are released after each round of this many weights.
constexpr std::int64_t kRoundWeights = 8 << 20;

constexpr std::uint32_t kEachByte = 0x01010101U;

using UnitWords = std::array<std::uint32_t, kUnitSteps>;

template <int Bits>
UnitWords pack_unit(const UnitWords& steps) {
  if (Bits == 8) return steps;
  constexpr int kExtra = Bits - 4;
  UnitWords words{};
#pragma GCC unroll 8
  for (int s = 0; s < kUnitSteps; ++s) {
    words[s / 2] |= (steps[s] & 15 * kEachByte) << 4 * (s % 2);
    words[4 + s * kExtra / 8] |= (steps[s] >> 4 & ((1U << kExtra) - 1) * kEachByte)
                                 << s * kExtra % 8;
  }
  return words;
}

UnitWords unpack_unit(const UnitWords& words, int bits) {
  if (bits == 8) return words;
  const int extra = bits - 4;
  UnitWords steps{};
  for (int s = 0; s < kUnitSteps; ++s) {
    const std::uint32_t high = words[4 + s * extra / 8] >> s * extra % 8;
    steps[s] = (words[s / 2] >> 4 * (s % 2) & 15 * kEachByte) |
               (high & ((1U << extra) - 1) * kEachByte) << 4;
  }
  return steps;
}

// Writes a row's words `stride` bytes apart.
template <int Bits>
void pack_codes(std::span<const std::uint8_t> codes, std::byte* to, std::size_t stride) {
  for (std::size_t i = 0; i < codes.size(); i += kUnitInputs) {
    UnitWords steps{};
    if (i + kUnitInputs <= codes.size()) {
      std::memcpy(steps.data(), &codes[i], kUnitInputs);
    } else {
      std::memcpy(steps.data(), &codes[i], codes.size() - i);
    }
    const UnitWords words = pack_unit<Bits>(steps);
#pragma GCC unroll 8
    for (int w = 0; w < Bits; ++w, to += stride) std::memcpy(to, &words[w], sizeof words[w]);
  }
}

// `type` must hold the value exactly.
void write_float(float value, DType type, std::byte* to) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  std::uint32_t narrowed = type == DType::kF32 ? bits : bits >> 16;
  if (type == DType::kF16) {
    const auto fields = std::bit_cast<std::uint32_t>(value * 0x1p-112F);
    narrowed = (narrowed & 0x8000U) | (fields >> 13 & 0x7FFFU);
  }
  std::memcpy(to, &narrowed, size_of(type));
}

IntegerFormat codes_format(const IntegerBlockType& type) {
  const bool symmetric = type.values != CodeValues::kUnsigned;
  return {type.bits, type.run, symmetric,
          type.factors == RunFactors::kE4m3 ? DType::kF8 : DType::kF16};
}

int run_of(IntegerFormat format) {
  if (format.group == kHalfUnitInputs) return kHalfUnitInputs;
  return format.group % kRotatedRun == 0 ? kRotatedRun : kUnitInputs;
}

}  // namespace

IntegerShape::IntegerShape(const WeightType& type, int inputs)
    : blocks(integer_block_type(type)),
      format(blocks != nullptr ? codes_format(*blocks) : type.integers),
      rotated(format == rotated_format(format.bits)),
      run(run_of(format)),
      depth(round_up(inputs, std::max(run, kUnitInputs))),
      groups(format.groups(depth)),
      group_runs((format.group == 0 ? depth : format.group) / run),
      block_runs(blocks != nullptr ? blocks->inputs / run : 1) {
  expect(((format.bits >= 4 && format.bits <= 6) || format.bits == 8) &&
             (blocks != nullptr ? depth % blocks->inputs : format.group % kUnitInputs) == 0,
         "the CPU has a kernel for an integer format");
}

std::size_t IntegerShape::bytes(int outputs, int width) const {
  const std::size_t row = static_cast<std::size_t>(depth) / 8 * format.bits + sizeof(float) +
                          groups * scale_bytes() +
                          (format.symmetric ? 0 : groups / zeros_in_byte()) +
                          runs() / block_runs * scales_in_block() * size_of(DType::kF16);
  return row * round_up(outputs, width) + (rotated ? 2 * sizeof(float) * depth : 0);
}

IntegerSection::IntegerSection(const MatrixSource& source, int width, WeightArena& arena,
                               ThreadPool& pool)
    : inputs_(inputs_of(source)),
      outputs_(outputs_of(source)),
      width_(width),
      shape_(source.parts[0].type, inputs_),
      basis_(shape_.rotated ? fit_basis(source) : Basis{}),
      order_(input_order(source.parts[0]).begin(), input_order(source.parts[0]).end()),
      codes_(arena.take(std::size_t{1} * panels() * width * (shape_.depth / 8) * shape_.format.bits,
                        source.gated)),
      scales_(arena.take(place_of(panels(), 0) * shape_.scale_bytes(), source.gated)),
      zeros_(shape_.format.symmetric
                 ? nullptr
                 : arena.take(place_of(panels(), 0) / shape_.zeros_in_byte(), source.gated)),
      block_scales_(shape_.has_factors() ? arena.take(place_of(panels(), 0) / shape_.block_runs *
                                                          shape_.scales_in_block() * 2,
                                                      source.gated)
                                         : nullptr),
      row_scales_(static_cast<std::size_t>(panels()) * width, 1) {
  expect(order_.empty() || std::ssize(order_) == inputs_, "an order has each input");
  if (!source.bias.empty()) {
    bias_.resize(row_scales_.size());
    std::ranges::copy(source.bias, bias_.begin());
  }
  const int fitting = static_cast<int>(kRoundWeights / width / shape_.depth);
  const int round = std::max(fitting, 4 * pool.threads());
  for (int first = 0; first < panels(); first += round) {
    const int count = std::min(round, panels() - first);
    pool.run(count, [&](int task, int /*thread*/) { pack_panel(source, first + task); });
    release_outputs(source, first * width, count * width);
  }
}

void IntegerSection::pack_panel(const MatrixSource& source, int panel) {
  thread_local IntegerRows rows;
  const auto pack = [&](const HostTensor& part, int own, int count, int output) {
    if (shape_.blocks != nullptr) {
      expect(!source.transposed, "a matrix of blocks has a row for each output");
      for (int row = 0; row < count; ++row) pack_blocks(part, own + row, output + row);
      return;
    }
    if (shape_.rotated) {
      rows.resize(count, shape_.depth, shape_.format);
      quantize_rotated(source, part, own, basis_, rows, &row_scales_[output]);
    } else {
      read_integers(source, part, own, count, rows);
    }
    for (int row = 0; row < rows.rows; ++row) pack_row(rows, row, output + row);
  };
  for_each_part(source, panel * width_, (panel + 1) * width_, pack);
}

void IntegerSection::pack_codes_of(int output, int first_input,
                                   std::span<const std::uint8_t> values) {
  const int bits = shape_.format.bits;
  const auto pack = bits == 4   ? pack_codes<4>
                    : bits == 5 ? pack_codes<5>
                    : bits == 6 ? pack_codes<6>
                                : pack_codes<8>;
  pack(values, codes(output / width_, first_input) + 4 * (output % width_), 4 * width_);
}

void IntegerSection::pack_blocks(const HostTensor& part, int row, int output) {
  const int panel = output / width_;
  const int column = output % width_;
  const int inputs = shape_.blocks->inputs;
  for (int index = 0; index < shape_.depth / inputs; ++index) {
    const IntegerBlock block = shape_.blocks->read(part, row, index);
    pack_codes_of(output, index * inputs, std::span(block.codes).first(inputs));
    if (shape_.blocks->factors == RunFactors::kNone) {
      write_float(block.scale, DType::kF16, scales(panel, index) + 2 * column);
      continue;
    }
    if (shape_.has_factors()) {
      std::byte* const own = block_scales(panel, index) + 2 * column;
      write_float(block.scale, DType::kF16, own);
      if (zeros_) write_float(block.minimum_scale, DType::kF16, own + 2 * width_);
    } else {
      row_scales_[output] = block.scale;
    }
    for (int i = 0; i < shape_.block_runs; ++i) {
      const int run = index * shape_.block_runs + i;
      scales(panel, run)[column] =
          static_cast<std::byte>(block.factors[i] | block.minimums[i] >> 4 << 6);
      if (zeros_ && i % 2 == 1) {
        zeros(panel, run)[column] =
            static_cast<std::byte>((block.minimums[i - 1] & 15) | block.minimums[i] << 4);
      }
    }
  }
}

void IntegerSection::pack_row(const IntegerRows& rows, int row, int output) {
  const int panel = output / width_;
  const int column = output % width_;
  const std::size_t first = static_cast<std::size_t>(row) * rows.inputs;
  pack_codes_of(output, 0, std::span(rows.codes).subspan(first, rows.inputs));
  for (int g = 0; g < rows.groups; ++g) {
    const std::size_t at = static_cast<std::size_t>(row) * rows.groups + g;
    std::byte* const scale = scales(panel, g) + column * shape_.scale_bytes();
    if (shape_.rotated) {
      *scale = static_cast<std::byte>(static_cast<std::int8_t>(rows.scales[at]));
    } else {
      write_float(rows.scales[at], shape_.format.scale_type, scale);
    }
    if (zeros_) zeros(panel, g)[column] = std::byte{rows.zeros[at]};
  }
}

float IntegerSection::block_scale_of(int output, int group, int which) const {
  const std::byte* const all = block_scales(output / width_, group / shape_.block_runs);
  return read_float(all + 2 * (which * width_ + output % width_), DType::kF16);
}

float IntegerSection::scale_of(int output, int group) const {
  const std::byte* const scale =
      scales(output / width_, group) + output % width_ * shape_.scale_bytes();
  if (!shape_.rotated && !shape_.has_factors()) {
    return row_scales_[output] * read_float(scale, shape_.format.scale_type);
  }
  const int factor =
      zeros_ ? std::to_integer<int>(*scale) & 63 : std::to_integer<std::int8_t>(*scale);
  return (shape_.rotated ? row_scales_[output] : block_scale_of(output, group, 0)) *
         static_cast<float>(factor);
}

void IntegerSection::decode_run(int output, int run, const std::uint8_t* codes, float* out) const {
  const int group = run / shape_.group_runs;
  const int zero = zeros_ ? std::to_integer<int>(zeros(output / width_, group)[output % width_])
                          : 1 << (shape_.format.bits - 1);
  const float step = scale_of(output, group);
  if (shape_.blocks == nullptr) {
    for (int i = 0; i < shape_.run; ++i) out[i] = step * static_cast<float>(codes[i] - zero);
    return;
  }
  float minimum = 0;
  if (zeros_) {
    const int top = std::to_integer<int>(scales(output / width_, group)[output % width_]) >> 6;
    minimum = block_scale_of(output, group, 1) *
              static_cast<float>(top << 4 | (zero >> group % 2 * 4 & 15));
  }
  for (int i = 0; i < shape_.run; ++i) {
    out[i] = step * static_cast<float>(shape_.blocks->value_of(codes[i])) - minimum;
  }
}

void IntegerSection::read_row(int output, float scale, bool accumulate, float* out) const {
  const int bits = shape_.format.bits;
  const int stride = std::max(shape_.run, kUnitInputs);
  for (int first = 0; first < inputs_; first += stride) {
    std::array<std::uint8_t, kRotatedRun> all{};
    for (int unit = 0; unit < stride; unit += kUnitInputs) {
      const std::byte* const from = codes(output / width_, first + unit) + 4 * (output % width_);
      UnitWords words{};
      for (int w = 0; w < bits; ++w) std::memcpy(&words[w], from + 4 * w * width_, 4);
      std::memcpy(&all[unit], unpack_unit(words, bits).data(), kUnitInputs);
    }
    std::array<float, kRotatedRun> weights{};
    for (int at = 0; at < stride; at += shape_.run) {
      decode_run(output, (first + at) / shape_.run, &all[at], &weights[at]);
    }
    if (shape_.rotated) hadamard(weights.data());
    for (int i = first; i < std::min(first + stride, inputs_); ++i) {
      float weight = weights[i - first];
      if (shape_.rotated) weight = weight * basis_.factors[i] + basis_.means[i];
      float& to = out[order_.empty() ? i : order_[i]];
      to = accumulate ? to + scale * weight : scale * weight;
    }
  }
}

float IntegerSection::size_of_row(int output) const {
  float squares = 0;
  for (int g = 0; g < shape_.groups; ++g) squares += scale_of(output, g) * scale_of(output, g);
  return std::sqrt(squares);
}

}  // namespace oriel::cpu
