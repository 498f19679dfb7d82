#include "tests/kernels/product_load.h"

#include <algorithm>
#include <memory>
#include <set>

#include "compute/noise.h"
#include "tests/kernels/random_integers.h"
#include "weights/formats/mxfp4.h"

namespace oriel::checks {
namespace {

constexpr int kLoadBlock = 128;

// Repeats one run of random weights, of about 0.01 in any type. MXFP4's codes are any bytes.
std::vector<std::byte> load_weights(const WeightType& type, std::size_t count) {
  constexpr std::size_t kRun = 1 << 16;
  std::vector<std::byte> run(kRun);
  if (type.is(kFloatWeights)) {
    run = encoded(type.values, random_numbers(1, kRun, type.values, 0.01F));
  } else {
    for (std::size_t i = 0; i < kRun; ++i)
      run[i] = static_cast<std::byte>(mix_bits(i) & (type.is(kFp8Weights) ? 0xf7 : 0xff));
  }
  std::vector<std::byte> bytes(type.bytes(static_cast<std::int64_t>(count)));
  for (std::size_t done = 0; done < bytes.size(); done += run.size()) {
    std::memcpy(&bytes[done], run.data(), std::min(run.size(), bytes.size() - done));
  }
  return bytes;
}

struct LoadMatrix {
  LoadMatrix(const WeightType& type, int outputs, int inputs) {
    if (type.has_integers()) {
      tensor = RandomIntegers(1, type.integers, inputs).tensor(0, outputs);
      return;
    }
    weights = load_weights(type, std::size_t{1} * outputs * inputs);
    tensor = {weights.data(), type, outputs, inputs};
    const int grid_cols = (inputs - 1) / kLoadBlock + 1;
    if (type.is(kMxfp4Weights)) {
      scales.assign(weights.size() * 2 / kMxfp4Run, std::byte{119});
      tensor = mxfp4_tensor(weights.data(), scales.data(), outputs, inputs);
    }
    if (type != DType::kF8) return;
    scales = encoded(DType::kF32, Numbers(((outputs - 1) / kLoadBlock + 1) * grid_cols, 1e-4F));
    tensor.scales = {scales.data(), DType::kF32, grid_cols, kLoadBlock, kLoadBlock};
  }

  // As in a checkpoint.
  [[nodiscard]] std::int64_t bytes() const {
    const IntegerFormat format = tensor.type.integers;
    if (format.bits == 0) return std::ssize(weights) + std::ssize(scales);
    const int group_bits = 16 + (format.symmetric ? 0 : format.bits);
    return tensor.rows *
           (tensor.cols * format.bits + format.groups(static_cast<int>(tensor.cols)) * group_bits) /
           8;
  }

  std::vector<std::byte> weights;
  std::vector<std::byte> scales;
  HostTensor tensor;
};

Tensor random_rows(Trial& trial, DType type, int rows, int cols) {
  return trial.tensor(type, rows, cols, random_numbers(2, std::size_t{1} * rows * cols, type));
}

std::int64_t bytes_in(const Tensor& tensor) {
  return static_cast<std::int64_t>(size_of(tensor.type)) * tensor.rows * tensor.cols;
}

int count_chosen(const Numbers& logits, const ExpertsShape& shape) {
  std::set<std::size_t> chosen;
  for (std::size_t first = 0; first < logits.size(); first += shape.experts) {
    Numbers row(&logits[first], &logits[first] + shape.experts);
    for (int j = 0; j < shape.per_token; ++j) {
      const auto best = std::ranges::max_element(row);
      chosen.insert(best - row.begin());
      *best = -INFINITY;
    }
  }
  return static_cast<int>(chosen.size());
}

}  // namespace

LoadOfRows dense_load(Trial& trial, const DenseWork& work, int copies) {
  const WeightType floats = work.fp8 ? DType::kF8 : trial.type();
  const LoadMatrix source(work.integers.bits != 0 ? work.integers : floats, work.outputs,
                          work.inputs);
  const Numbers bias = random_numbers(3, work.bias ? work.outputs : 0, trial.type());
  std::vector<std::shared_ptr<Matrix>> matrices(copies);
  for (auto& matrix : matrices) {
    matrix = trial.device().ops().load_matrix({.parts = {&source.tensor, 1}, .bias = bias});
  }
  const std::int64_t weight_bytes = source.bytes() + 2 * std::ssize(bias);
  return [=, &trial](int rows) {
    const Tensor in = random_rows(trial, trial.type(), rows, work.inputs);
    const Tensor product =
        trial.tensor(work.logits ? DType::kF32 : trial.type(), rows, work.outputs);
    const Tensor out = work.gated ? trial.tensor(trial.type(), rows, work.outputs / 2) : product;
    const auto run = [=, &device = trial.device(), turn = 0]() mutable {
      const Matrix& matrix = *matrices[turn++ % copies];
      if (!work.gated) return device.ops().matmul(in, matrix, out);
      device.ops().activated_matmul(Activation::kSilu, in, matrix, product, out);
    };
    return Load{run, weight_bytes + bytes_in(in) + bytes_in(out),
                std::int64_t{2} * rows * work.inputs * work.outputs};
  };
}

LoadOfRows experts_load(Trial& trial, const ExpertsShape& shape, int max_rows, int copies) {
  const LoadMatrix gate_up(shape.gate_up, 2 * shape.inner, shape.hidden);
  const LoadMatrix down(shape.down, shape.hidden, shape.inner);
  ExpertsSource source{.shape = shape, .interleaved = shape.down.is(kMxfp4Weights)};
  if (source.interleaved) source.swiglu_limit = 7;
  source.experts.assign(shape.experts,
                        {ExpertMatrix{{gate_up.tensor}}, ExpertMatrix{{down.tensor}}});
  const std::shared_ptr experts = trial.backend().make_experts({shape, copies, max_rows, {}});
  for (int i = 0; i < copies; ++i) experts->load_layer(source);
  const std::int64_t expert_bytes = gate_up.bytes() + down.bytes();
  return [=, &trial](int rows) {
    const Numbers scores = random_numbers(4, std::size_t{1} * rows * shape.experts, DType::kF32);
    const Tensor logits = trial.tensor(DType::kF32, rows, shape.experts, scores);
    const Tensor in = random_rows(trial, trial.type(), rows, shape.hidden);
    const Tensor out = trial.tensor(trial.type(), rows, shape.hidden);
    return Load{[=, turn = 0]() mutable { experts->apply(turn++ % copies, in, logits, out); },
                count_chosen(scores, shape) * expert_bytes + bytes_in(logits) + 2 * bytes_in(in),
                std::int64_t{6} * rows * shape.per_token * shape.hidden * shape.inner};
  };
}

Load norm_load(Trial& trial, int rows, int cols) {
  const Tensor residual = random_rows(trial, DType::kF32, rows, cols);
  const Tensor hidden = random_rows(trial, trial.type(), rows, cols);
  const Norm norm{NormKind::kRms, 1e-5F, trial.array(random_numbers(5, cols, DType::kF32)), {}};
  return {[=, &device = trial.device()] { device.ops().add_norm(residual, hidden, norm, hidden); },
          2 * (bytes_in(residual) + bytes_in(hidden)) + 4 * cols, 0};
}

}  // namespace oriel::checks
