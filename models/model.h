// A model loaded on a device, and its forward pass. All its memory is taken when it is built, and a
// row's logits do not depend on which other rows are in the batch or are asked for.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "attention/backend.h"
#include "models/block.h"
#include "models/description.h"

namespace oriel {

// One step's rows, in device memory.
struct Batch {
  DeviceSpan<const std::int32_t> tokens;
  DeviceSpan<const std::int32_t> positions;
  DeviceSpan<const std::int32_t> outputs;  // The rows whose logits are wanted, ascending.
};

struct ModelOptions {
  int max_rows = 0;
  Position max_seq_len = 0;
  std::optional<int> cached_experts;  // As in ExpertsOptions.
  int sampled_rows = 0;               // As in WorkspaceShape.
  LoadProgress progress = [](std::size_t) {};
  MatrixLoaded matrix_loaded = [](const Matrix&, const LinearWeights&) {};
};

// What a forward pass goes through. In serving, that is every block on the model's own back end.
// The self-test runs a few blocks, through wrappers that check each operation.
struct PassRoute {
  Device* device = nullptr;
  Experts* experts = nullptr;          // Null if the model has none.
  Collectives* collectives = nullptr;  // Null on a lone device.
  std::vector<int> blocks;  // Ascending, and with every block whose keys and values they read.
};

class Model {
 public:
  // Copies the weights, so the description and its checkpoint may go afterwards. The back end may
  // not.
  Model(const ModelDescription& description, const Backend& backend, const ModelOptions& options);

  // Either of the two is null if the model has no layer of its kind.
  void forward(const Batch& batch, PagedAttention* attention, Recurrence* recurrence);

  // Works out the logits of `count` of the last batch's outputs, at most max_logit_rows(). Each
  // call overwrites the one before.
  void make_logits(int first, int count);
  // The first rows of those.
  [[nodiscard]] Tensor logits(int count) const;

  [[nodiscard]] const PassRoute& route() const { return route_; }
  void set_route(PassRoute route) { route_ = std::move(route); }

  [[nodiscard]] int max_logit_rows() const { return shape_.logit_rows; }
  [[nodiscard]] int vocab_size() const { return embedding_.outputs(); }

 private:
  // Layers with the same RoPE share one table, made once a step.
  struct Rotary {
    Rope rope;
    DeviceSpan<const float> frequencies;
    Scratch table;

    [[nodiscard]] Tensor view(int rows) const { return table.view(rows, rope.dimensions); }
  };

  void load_blocks(const ModelDescription& description, Position max_seq_len);
  int rotary_for(const Rope& rope, Position max_seq_len);
  Tensor embed(const Batch& batch);
  Tensor gather(Tensor in, DeviceSpan<const std::int32_t> rows, const Scratch& to);

  PassRoute route_;
  WorkspaceShape shape_;
  Workspace workspace_;
  WeightStore weights_;
  const Matrix& embedding_;
  const Matrix& head_;
  const Matrix* position_embedding_;
  float embedding_scale_;
  float logit_soft_cap_;
  Norm final_norm_;
  std::optional<BlockInputs> block_inputs_;
  std::vector<Block> blocks_;
  int last_writer_ = 0;  // The last block that writes to the cache.
  std::vector<Rotary> rotaries_;
  std::vector<int> rotary_of_block_;
};

}  // namespace oriel
