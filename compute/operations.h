// The operations that layers are written against. Each runs in the order called, allocates nothing
// in a step, and computes a row of its output from the same row of its input alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "compute/low_rank.h"
#include "compute/tensor.h"
#include "weights/matrix_source.h"

namespace oriel {

// A weight matrix, with its bias, in the layout that its device wants.
class Matrix {
 public:
  Matrix(int outputs, int inputs) : outputs_(outputs), inputs_(inputs) {}
  virtual ~Matrix() = default;

  [[nodiscard]] int outputs() const { return outputs_; }
  [[nodiscard]] int inputs() const { return inputs_; }
  // Returns the typical magnitude of each output, in any unit, as a hint for quantising the next
  // matrix. The result is empty if the matrix cannot tell.
  [[nodiscard]] virtual std::vector<float> output_sizes() const { return {}; }

 private:
  int outputs_;
  int inputs_;
};

// Estimates the down projection's MatrixSource::input_sizes from the gate and up outputs of `up`.
// The result is empty if that matrix cannot tell.
inline std::vector<float> activation_sizes(const Matrix& up, bool interleaved = false) {
  const std::vector<float> outputs = up.output_sizes();
  std::vector<float> sizes(outputs.size() / 2);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] =
        interleaved ? outputs[2 * i] * outputs[2 * i + 1] : outputs[i] * outputs[sizes.size() + i];
  }
  return sizes;
}

// The device memory that a matrix will take, in bytes.
struct MatrixMemory {
  std::size_t weights = 0;
  std::size_t scratch = 0;  // Its matmuls need this. All of a device's dense matrices share it.
};

enum class NormKind { kRms, kLayer };

// Computed in fp32. An empty weight means that there is no norm.
struct Norm {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  DeviceSpan<const float> weight;
  DeviceSpan<const float> bias;  // May be empty.
  int groups =
      1;  // For Operations::norm alone: a row has this many equal parts, each normed alone.
};

enum class Activation { kSilu, kGeluTanh, kGeluErf, kRelu, kSquaredRelu };

enum class Gate { kSigmoid, kSoftplus, kPlain };

// DeepSeek-V3's way to choose experts. An expert's score is sigmoid(logit) + its bias. The experts
// form equal groups, each scored by the sum of its two best, and only the best groups take part.
struct ExpertChoice {
  DeviceSpan<const float> bias;
  int per_token = 0;
  int groups = 1;
  int kept_groups = 1;
};

inline constexpr int kMaxExperts = 4096;
inline constexpr float kLogitOfUnchosen = -1e30F;
inline constexpr float kLeastStreamMatch = 1e-6F;

// The residual stream, rotary tables and logits are fp32. Every other tensor has the device's
// activation type, called T below.
class Operations {
 public:
  virtual ~Operations() = default;

  // The host's bytes may be reused as soon as these return.
  virtual void upload(std::span<const std::byte> from, void* to) = 0;
  virtual void download(const void* from, std::span<std::byte> to) = 0;
  virtual void fill(void* to, std::size_t bytes, std::byte value) = 0;

  // Returns what load_matrix would take, for matmuls of up to `max_rows` rows. It reads no weight.
  [[nodiscard]] virtual MatrixMemory matrix_memory(const MatrixSource& source,
                                                   int max_rows) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) = 0;

  // out[i] = scale * table[ids[i]], added to what is there if `accumulate`. `out` is fp32.
  virtual void embed(const Matrix& table, DeviceSpan<const std::int32_t> ids, float scale,
                     bool accumulate, Tensor out) = 0;

  // out = in * matrix^T + bias. `in` is T; `out` is T or fp32.
  virtual void matmul(Tensor in, const Matrix& matrix, Tensor out) = 0;

  // A batched matmul. The matrix is floats, and stacks a block of out.cols outputs for each head.
  // Row i is multiplied by block i % period, and is left out if there is no such block. Both
  // tensors are T, and out.cols is a multiple of kHeadBlockOutputs.
  static constexpr int kHeadBlockOutputs = 32;
  virtual void matmul_by_head(Tensor in, const Matrix& matrix, int period, Tensor out) = 0;

  // out[i] += what adapter number adapters[i] adds to the matrix's product with in[i]. A row with
  // adapter 0 is left alone. `terms` is fp32 scratch, with updates.most_terms columns.
  virtual void add_low_rank(Tensor in, const LowRank& updates,
                            DeviceSpan<const std::int32_t> adapters, Tensor terms, Tensor out) = 0;

  // out = norm(in). Each is T or fp32, and `out` may be `in`.
  virtual void norm(Tensor in, const Norm& norm, Tensor out) = 0;

  // residual += delta; out = norm(residual). `delta` and `out` are T, and may be one tensor.
  virtual void add_norm(Tensor residual, Tensor delta, const Norm& norm, Tensor out) = 0;

  // With n = out.cols: out = f(in[:, :n]) * in[:, n:] if `in` has 2n columns, else out = f(in).
  virtual void activate(Activation f, Tensor in, Tensor out) = 0;

  // Runs matmul into `product`, then activate into `out`. A device that fuses them may skip
  // `product`, and so `out` must not overlap `in`.
  virtual void activated_matmul(Activation f, Tensor in, const Matrix& matrix, Tensor product,
                                Tensor out) {
    matmul(in, matrix, product);
    activate(f, product, out);
  }

  // out = a * x + b * y. Each is T or fp32, and `out` may be `x` or `y`.
  virtual void scaled_sum(float a, Tensor x, float b, Tensor y, Tensor out) = 0;

  // Raises each value to `least`, or lowers it to `most`. `values` is T.
  virtual void clamp(float least, float most, Tensor values) = 0;

  // values *= f(gates). `gates` is T or fp32, and each of its columns serves an equal run of
  // values.
  virtual void gate(Gate f, Tensor gates, Tensor values) = 0;

  // values[i] *= 1 + growth * log(1 + floor(positions[i] / period)).
  virtual void scale_by_position(DeviceSpan<const std::int32_t> positions, float growth, int period,
                                 Tensor values) = 0;

  // Gives each chosen expert the logit log(sigmoid(logit)), and the others kLogitOfUnchosen. The
  // softmax of those is the chosen experts' sigmoids over their sum. Ties go to the lower index.
  virtual void keep_best_experts(const ExpertChoice& choice, Tensor logits) = 0;

  // These three are for a residual of several *streams*, which lie side by side in a row.
  //
  // out = the sum over the streams of sigmoid(gates) * streams. All are T.
  virtual void mix_streams(Tensor gates, Tensor streams, Tensor out) = 0;
  // Stream s = scale * sigmoid(gates[s]) * term, added to what is there if `accumulate`. `term` is
  // T, and the other two are fp32.
  virtual void add_to_streams(Tensor term, Tensor gates, float scale, bool accumulate,
                              Tensor streams) = 0;
  // With m = keys . queries / sqrt(a stream's width) over stream s, out[s] = sign(m) *
  // sqrt(max(|m|, kLeastStreamMatch)). `out` is fp32, and the other two are T.
  virtual void match_streams(Tensor keys, Tensor queries, Tensor out) = 0;

  // With a = (positions[i] - lag) * frequencies[j] in fp32, and n = frequencies.size:
  // out[i][j] = scale * cos(a), out[i][n + j] = scale * sin(a).
  virtual void rotary_table(DeviceSpan<const std::int32_t> positions,
                            DeviceSpan<const float> frequencies, float scale, int lag,
                            Tensor out) = 0;

  // out[i] = in[rows[i]]. Both are T.
  virtual void gather_rows(Tensor in, DeviceSpan<const std::int32_t> rows, Tensor out) = 0;

  // out[i][j] = in[i][cols[j]]. Both are T.
  virtual void gather_columns(Tensor in, DeviceSpan<const std::int32_t> cols, Tensor out) = 0;

  // logits = cap * tanh(logits / cap).
  virtual void soft_cap(Tensor logits, float cap) = 0;
};

}  // namespace oriel
