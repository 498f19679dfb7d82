// Gemma 4's per-layer inputs. One layer makes them for all blocks from the tokens, and each block
// ends with a layer that adds its own to the residual.
#pragma once

#include "models/layers/layer.h"

namespace oriel {

// An input layer, which makes all the blocks' inputs side by side. With p = projection(embedding /
// sqrt(hidden)), and e a token's row of `table`, each block's input is
// (norm(its part of p) + sqrt(norm.size) * its part of e) / sqrt(2).
struct PerLayerEmbedding {
  LinearWeights table;
  LinearWeights projection;
  NormWeights norm;

  void list_needs(LayerNeeds& needs) const;
  void shard(const Shard& /*shard*/) {}
  void choose_precision(const Precision& precision);
  [[nodiscard]] std::unique_ptr<LoadedLayer> load(Loader& loader) const;
};

// A block's last layer, which computes projection(f(gate(x)) * the block's own input).
struct PerLayerInput {
  LinearWeights gate;
  LinearWeights projection;
  Activation activation = Activation::kSilu;
  int block = 0;
  int blocks = 0;

  void list_needs(LayerNeeds& needs) const;
  void shard(const Shard& /*shard*/) {}
  void choose_precision(const Precision& precision);
  [[nodiscard]] std::unique_ptr<LoadedLayer> load(Loader& loader) const;
};

}  // namespace oriel
