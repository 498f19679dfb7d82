// A mixture of experts and its router. compute/experts.h gives the arithmetic.
#pragma once

#include "models/layers/layer.h"

namespace oriel {

struct RoutedExperts {
  LinearWeights router;
  ExpertsSource source;
  // If one of these is set, the router or the experts read the residual through it, and not the
  // layer's input.
  NormWeights router_norm;
  NormWeights input_norm;

  // Sets the types in `source.shape` to those of the first expert.
  void note_types();

  void list_needs(LayerNeeds& needs) const;
  void shard(const Shard& shard);
  void choose_precision(const Precision& precision);
  [[nodiscard]] std::unique_ptr<LoadedLayer> load(Loader& loader) const;
};

}  // namespace oriel
