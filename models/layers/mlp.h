// An MLP: down(f(gate(x)) * up(x)) if it is gated, and otherwise down(f(up(x))).
#pragma once

#include <optional>

#include "models/layers/layer.h"

namespace oriel {

struct Mlp {
  LinearWeights up;  // In a gated MLP, the gate and then the up projection.
  LinearWeights down;
  Activation activation = Activation::kSilu;
  std::optional<LinearWeights> output_gate;  // The sigmoid of its one output multiplies the result.

  void list_needs(LayerNeeds& needs) const;
  void shard(const Shard& shard);
  void choose_precision(const Precision& precision);
  [[nodiscard]] std::unique_ptr<LoadedLayer> load(Loader& loader) const;
};

}  // namespace oriel
