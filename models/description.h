// A model as plain data: its layers, and where in the checkpoint each one's weights lie. It has
// been checked in full and nothing has been loaded, so it is what memory is planned from. It must
// not outlive its checkpoint.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/layers/layer.h"

namespace oriel {

// The longest sequence of any model: fp32 holds every position up to here.
inline constexpr Position kMaxContextLength = 1 << 24;

// residual = output_scale * (residual + term_scale * after(layer(before(residual))))
struct Sublayer {
  NormWeights before;
  Layer layer;
  NormWeights after = {};
  float term_scale = 1;
  float output_scale = 1;
};

// The first sublayer is the block's mixer, and only that one may use the cache.
using Block = std::vector<Sublayer>;

struct ModelDescription {
  std::string family;  // For people: "Gemma 3".
  Position context_length = 0;
  bool learned_positions = false;           // If so, nothing fits past context_length.
  std::vector<std::string> stop_spellings;  // Stop tokens, whatever the checkpoint's files list.

  HostTensor embedding;  // [vocabulary, hidden]
  float embedding_scale = 1;
  std::vector<Layer> input_layers;  // Each has the embedding as its input and as its output.
  std::vector<Block> blocks;
  NormWeights final_norm;
  std::optional<HostTensor> head;  // Empty if the embedding serves as the head.
  float logit_soft_cap = 0;

  [[nodiscard]] int vocab_size() const { return static_cast<int>(embedding.rows); }
  [[nodiscard]] int hidden_size() const { return static_cast<int>(embedding.cols); }
  // The type of its floats: those of the first mixer, or if that is quantised, the embedding's.
  [[nodiscard]] DType weight_type() const;

  // Of all layers, or of one block's. The embedding and the head are not among them.
  [[nodiscard]] LayerNeeds needs() const;
  [[nodiscard]] LayerNeeds needs_of_block(int block) const;

  // Has --quantization give most matrices codes of `bits`, and more where errors cost the most.
  // With 0 bits it does nothing. A model that is shared among GPUs is sharded first.
  void choose_precision(int bits, bool on_gpu);
};

// Cuts the model into one shard for each rank. Throws Error, which names the size at fault and the
// rank counts that would do.
std::vector<ModelDescription> shard_model(const ModelDescription& model, int ranks);

}  // namespace oriel
