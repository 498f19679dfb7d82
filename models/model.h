// A model loaded on a device, and its forward pass. All its memory is taken when it is built, and a
// row's logits do not depend on which other rows are in the batch or are asked for.
#pragma once

#include <cstdint>
#include <vector>

#include "attention/paged_attention.h"
#include "models/description.h"
#include "models/layers.h"

namespace oriel {

// One step's rows, in device memory.
struct Batch {
  DeviceSpan<const std::int32_t> tokens;
  DeviceSpan<const std::int32_t> positions;
  DeviceSpan<const std::int32_t> outputs;  // The rows whose logits are wanted, ascending.
};

class Model {
 public:
  // Copies the weights, so the description and its checkpoint may go afterwards. The device may
  // not.
  Model(const ModelDescription& description, Device& device, int max_rows, Position max_seq_len);

  void forward(const Batch& batch, PagedAttention& cache);

  // The logits of `count` of the last batch's outputs, at most max_logit_rows(). Each call
  // overwrites the one before.
  Tensor logits(int first, int count);

  [[nodiscard]] int max_logit_rows() const { return max_logit_rows_; }
  [[nodiscard]] int vocab_size() const { return embedding_.outputs(); }

 private:
  struct Block {
    Norm before_attention;
    SelfAttention attention;
    Norm after_attention;
    Norm before_mlp;
    Mlp mlp;
    Norm after_mlp;
    int rotary;  // Into rotaries_.
  };

  // Layers with the same RoPE share one table, made once a step.
  struct Rotary {
    Rope rope;
    DeviceSpan<const float> frequencies;
    Scratch table;

    [[nodiscard]] Tensor view(int rows) const { return table.view(rows, rope.dimensions); }
  };

  int rotary_for(const Rope& rope, int max_rows, Position max_seq_len);
  void allocate_activations(int max_rows);
  Tensor embed(const Batch& batch);
  Tensor gather(Tensor in, DeviceSpan<const std::int32_t> rows, const Scratch& to);
  void finish_block(const Block& block, Tensor attended, Tensor residual, const Norm& next);

  Device& device_;
  WeightStore weights_;
  const Matrix& embedding_;
  const Matrix& head_;
  const Matrix* position_embedding_;
  float embedding_scale_;
  float logit_soft_cap_;
  Norm final_norm_;
  std::vector<Block> blocks_;
  std::vector<Rotary> rotaries_;

  int max_logit_rows_ = 0;
  Scratch residual_;
  Scratch output_residual_;
  Scratch hidden_;
  Workspace workspace_;
  Scratch logits_;
};

}  // namespace oriel
