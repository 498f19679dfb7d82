// The sum of two layers that read the same input, such as routed experts and a shared MLP. Neither
// may use the cache.
#pragma once

#include "models/layers/layer.h"

namespace oriel {

struct LayerSum {
  Layer first;
  Layer second;
  // Each may norm its layer's result before the two are added.
  NormWeights first_norm = {};
  NormWeights second_norm = {};

  void list_needs(LayerNeeds& needs) const;
  void shard(const Shard& shard);
  void choose_precision(const Precision& precision);
  [[nodiscard]] std::unique_ptr<LoadedLayer> load(Loader& loader) const;
};

}  // namespace oriel
