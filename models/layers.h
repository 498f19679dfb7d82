// The layers that every family is made of, with their weights on a device.
#pragma once

#include <memory>
#include <vector>

#include "attention/paged_attention.h"
#include "compute/device.h"
#include "models/description.h"

namespace oriel {

// Moves weights from a checkpoint to a device, and keeps them there for as long as it lives. The
// checkpoint's pages are dropped as they are read, so no weight is resident twice.
class WeightStore {
 public:
  explicit WeightStore(Device& device) : device_(device) {}

  const Matrix& load(const LinearWeights& weights);
  Norm load(const NormWeights& weights);
  DeviceSpan<const float> load(std::span<const float> values);

 private:
  Device& device_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  std::vector<Buffer> vectors_;
};

// Device memory for an activation whose rows and columns vary from one use to the next.
class Scratch {
 public:
  Scratch() = default;
  Scratch(Device& device, DType type, int max_rows, int max_cols);

  [[nodiscard]] Tensor view(int rows, int cols) const;

 private:
  Buffer buffer_;
  DType type_ = DType::kF32;
};

// What a layer may use between its input and its output.
struct Workspace {
  Scratch wide;    // Q, K and V, or the MLP's first product.
  Scratch narrow;  // Attention's result, or the MLP's activations.
};

class SelfAttention {
 public:
  SelfAttention(const AttentionDescription& description, int index, WeightStore& store);

  // Writes the rows' keys and values, and returns their attention in `workspace.narrow`.
  Tensor attend(Device& device, PagedAttention& cache, Tensor in, Tensor rotary,
                const Workspace& workspace) const;
  void project(Device& device, Tensor attended, Tensor out) const;

  [[nodiscard]] int wide_cols() const { return qkv_.outputs(); }
  [[nodiscard]] int narrow_cols() const { return output_.inputs(); }

 private:
  const Matrix& qkv_;
  const Matrix& output_;
  AttentionLayer layer_;
};

class Mlp {
 public:
  Mlp(const MlpDescription& description, WeightStore& store);

  // `out` may be `in`.
  void apply(Device& device, Tensor in, const Workspace& workspace, Tensor out) const;

  [[nodiscard]] int wide_cols() const { return up_.outputs(); }
  [[nodiscard]] int narrow_cols() const { return down_.inputs(); }

 private:
  const Matrix& up_;
  const Matrix& down_;
  Activation activation_;
};

}  // namespace oriel
