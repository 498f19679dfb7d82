// The layers that every family is made of, with their weights on a device. description.h says what
// each computes.
#pragma once

#include "attention/paged_attention.h"
#include "attention/recurrence.h"
#include "compute/collectives.h"
#include "models/description.h"
#include "models/weight_store.h"
#include "models/workspace.h"

namespace oriel {

// What a layer runs with.
struct Pass {
  Device& device;
  const Workspace& workspace;
  PagedAttention* attention;  // Each is null for a model with no such layer.
  Recurrence* recurrence;
  Experts* experts;
  Collectives* collectives;  // Null on a lone device.

  // Makes a layer's result from each rank's term of it.
  void sum_ranks(Tensor term) const {
    if (collectives != nullptr) collectives->sum(term);
  }
};

class SelfAttention {
 public:
  // `index` is that of the layer's keys and values in the cache.
  SelfAttention(const AttentionDescription& description, int index, WeightStore& store);

  // Writes the rows' keys and values, and returns their attention in `workspace.narrow`.
  [[nodiscard]] Tensor mix(const Pass& pass, Tensor in, Tensor rotary) const;
  [[nodiscard]] const Matrix& output() const { return output_; }

 private:
  const Matrix& qkv_;
  const Matrix& output_;
  AttentionLayer layer_;
  bool gated_;
};

class RecurrentMixer {
 public:
  RecurrentMixer(const RecurrentDescription& description, int index, WeightStore& store);

  // Advances the rows' states, and returns what they give in `workspace.narrow`.
  [[nodiscard]] Tensor mix(const Pass& pass, Tensor in) const;
  [[nodiscard]] const Matrix& output() const { return output_; }

 private:
  const Matrix& input_;
  const Matrix& output_;
  RecurrentLayer layer_;
};

class Mlp {
 public:
  Mlp(const MlpDescription& description, WeightStore& store);

  // In place. It gives this rank's term, before the output norm.
  void apply(const Pass& pass, Tensor hidden) const;
  [[nodiscard]] const Norm& output_norm() const { return output_norm_; }

 private:
  const Matrix& up_;
  const Matrix& down_;
  Activation activation_;
  const Matrix* output_gate_;
  Norm output_norm_;
};

class RoutedExperts {
 public:
  RoutedExperts(const ExpertsDescription& description, WeightStore& store);

  // `in` is the residual as the block normed it. `out` may be `in`, and is as Mlp's.
  void apply(const Pass& pass, Tensor residual, Tensor in, Tensor out) const;
  [[nodiscard]] const Norm& output_norm() const { return output_norm_; }

 private:
  const Matrix& router_;
  int layer_;
  Norm router_norm_;
  Norm input_norm_;
  Norm output_norm_;
};

class BlockInput {
 public:
  BlockInput(const BlockInputDescription& description, WeightStore& store);

  // In place. `input` is this block's columns of what BlockInputs made.
  void apply(const Pass& pass, Tensor input, Tensor hidden) const;

 private:
  const Matrix& gate_;
  const Matrix& projection_;
  Norm norm_;
  Activation activation_;
};

class BlockInputs {
 public:
  BlockInputs(const BlockInputsDescription& description, WeightStore& store);

  // Returns them in `workspace.block_inputs`, and overwrites `workspace.hidden`.
  [[nodiscard]] Tensor make(const Pass& pass, DeviceSpan<const std::int32_t> tokens,
                            Tensor embedding) const;

 private:
  const Matrix& table_;
  const Matrix& projection_;
  Norm norm_;
};

// Does nothing if there is no norm.
void norm_in_place(Device& device, const Norm& norm, Tensor values);

}  // namespace oriel
