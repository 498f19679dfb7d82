// An input layer that adds a learned row for each position to the embedding.
#pragma once

#include "models/layers/layer.h"

namespace oriel {

struct PositionEmbedding {
  LinearWeights table;  // [positions, hidden]

  void list_needs(LayerNeeds& needs) const { needs.tables.push_back(&table); }
  void shard(const Shard& /*shard*/) {}
  void choose_precision(const Precision& /*precision*/) {}
  [[nodiscard]] std::unique_ptr<LoadedLayer> load(Loader& loader) const;
};

}  // namespace oriel
