#include "runtime/self_test/weight_row.h"

#include <algorithm>
#include <array>

#include "compute/integer_rows.h"
#include "compute/quantizer.h"
#include "compute/read_float.h"

namespace oriel::self_test {
namespace {

// Independent roundings add up to more than this many times the root of their bounds' squares less
// than once in 10^13 (Hoeffding's inequality).
constexpr double kUnlikely = 8;

double element_of(std::span<const HostTensor> stacked, std::int64_t index) {
  for (const HostTensor& part : stacked) {
    if (part.data == nullptr) break;
    if (index < part.rows * part.cols) {
      const std::int64_t at = index / part.cols * part.stride() + index % part.cols;
      return read_float(part.data + at * size_of(part.type), part.type);
    }
    index -= part.rows * part.cols;
  }
  return 0;
}

std::vector<float> decode_integers(const MatrixSource& source, const HostTensor& part, int output) {
  IntegerRows row;
  read_integers(source, part, output, 1, row);
  const std::span<const std::int32_t> order = input_order(part);
  std::vector<float> weights(inputs_of(source));
  for (int i = 0; i < row.inputs; ++i) {
    const int group = part.integers.group > 0 ? i / part.integers.group : 0;
    weights[order.empty() ? i : order[i]] +=
        row.scales[group] * static_cast<float>(row.codes[i] - row.zeros[group]);
  }
  return weights;
}

}  // namespace

WeightRow::WeightRow(const LinearWeights& matrix, int output, DType activations)
    : activations_(activations), bias_(element_of(matrix.biases, output)) {
  read({.parts = matrix.parts, .transposed = matrix.transposed, .input_sizes = matrix.input_sizes},
       output);
}

WeightRow::WeightRow(const ExpertMatrix& matrix, int inputs, int output, DType activations)
    : activations_(activations), bias_(element_of({&matrix.bias, 1}, output)) {
  if (matrix.parts.empty()) {
    read_mxfp4(matrix, inputs, output);
  } else {
    read({.parts = matrix.parts, .transposed = matrix.transposed}, output);
  }
}

void WeightRow::read(const MatrixSource& source, int output) {
  const bool on_cpu = activations_ == DType::kF32;
  for_each_part(source, output, output + 1, [&](const HostTensor& part, int own, int, int) {
    const int bits = part.integers.bits;
    // The CPU rounds activations to at least 6 bits, for a product with integers.
    if (bits != 0 && on_cpu) step_ = 0x1p-4;
    if (bits != 0 && part.integers != rotated_format(bits)) {
      weights_ = decode_integers(source, part, own);
      // A GPU keeps each scale in f16.
      if (part.integers.scale_type == DType::kF32) rounding_ = format_of(DType::kF16).rounding();
      return;
    }
    read_floats(part, source.transposed, own);
    if (bits != 0) {
      // These integers are in a basis of the CPU's own, so the floats stand for them.
      step_ += std::ldexp(1.0, 2 - bits);
    } else if (on_cpu) {
      // AVX-512's bf16 products round the activations instead, which comes to the same.
      rounding_ = part.type == DType::kBF16 ? format_of(DType::kBF16).rounding() : 0;
    } else if (part.type != activations_) {
      rounding_ = format_of(activations_).rounding();
    }
  });
}

void WeightRow::read_floats(const HostTensor& part, bool transposed, int output) {
  weights_.resize(transposed ? part.rows : part.cols);
  for (int input = 0; input < std::ssize(weights_); ++input) {
    const std::int64_t row = transposed ? input : output;
    const std::int64_t col = transposed ? output : input;
    weights_[input] =
        read_float(part.data + (row * part.stride() + col) * size_of(part.type), part.type);
    if (part.type == DType::kF8) {
      weights_[input] *= read_float(part.scales.of(row, col), part.scales.type);
    }
  }
}

void WeightRow::read_mxfp4(const ExpertMatrix& matrix, int inputs, int output) {
  constexpr std::array<float, 16> kValues{0, 0.5,  1,  1.5,  2,  3,  4,  6,
                                          0, -0.5, -1, -1.5, -2, -3, -4, -6};
  constexpr int kScaleBias = 127;
  const std::size_t first =
      std::size_t{1} * output * (matrix.mxfp4_stride > 0 ? matrix.mxfp4_stride : inputs);
  weights_.reserve(inputs);
  for (std::size_t run = first / kMxfp4Run; run < (first + inputs) / kMxfp4Run; ++run) {
    const float scale =
        std::ldexp(1.0F, std::to_integer<int>(matrix.mxfp4_scales[run]) - kScaleBias);
    for (const std::byte pair : matrix.mxfp4_blocks.subspan(run * kMxfp4Run / 2, kMxfp4Run / 2)) {
      weights_.push_back(scale * kValues[std::to_integer<int>(pair) % 16]);
      weights_.push_back(scale * kValues[std::to_integer<int>(pair) / 16]);
    }
  }
}

Bounded WeightRow::times(std::span<const float> in) const {
  double sum = 0;
  double sizes = 0;        // Of the terms.
  double squares = 0;      // Of the terms.
  double run_sizes = 0;    // Of the sums of runs, which may each share a scale.
  double run_squares = 0;  // Each run's mean squared weight, times its squared inputs.
  double input_sizes = 0;
  double largest_weight = 0;
  for (std::size_t first = 0; first < in.size(); first += kScaleRun) {
    double run = 0;
    double weight_squares = 0;
    double input_squares = 0;
    for (std::size_t i = first; i < std::min<std::size_t>(first + kScaleRun, in.size()); ++i) {
      const double weight = weights_[i];
      const double x = in[i];
      run += weight * x;
      sizes += std::abs(weight * x);
      squares += weight * x * weight * x;
      input_sizes += std::abs(x);
      largest_weight = std::max(largest_weight, std::abs(weight));
      weight_squares += weight * weight;
      input_squares += x * x;
    }
    sum += run;
    run_sizes += std::abs(run);
    run_squares += weight_squares / kScaleRun * input_squares;
  }
  const NumberFormat format = format_of(activations_);
  if (largest_weight > format.largest) return {sum, INFINITY};
  // In any order, no partial sum is larger than all the terms of one sign together.
  const double largest_sum = (sizes + std::abs(sum)) / 2;
  const double error = static_cast<double>(in.size() + 2) * kFloatStep * largest_sum +
                       rounding_ * (run_sizes + kUnlikely * std::sqrt(squares)) +
                       step_ / 2 * kUnlikely * std::sqrt(run_squares) +
                       format.negligible() * input_sizes;
  // cuBLAS starts from the bias in the activation type.
  return Bounded{sum, error} + stored({bias_}, activations_);
}

}  // namespace oriel::self_test
