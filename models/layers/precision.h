// How a layer asks for the bits that --quantization should give each of its matrices.
#pragma once

#include <vector>

#include "config/options.h"
#include "models/layers/weights.h"

namespace oriel {

// 0 if the weights stay as they are stored.
constexpr int bits_of(WeightPrecision precision) {
  if (precision == WeightPrecision::kAsStored) return 0;
  return precision == WeightPrecision::kInt8 ? 8 : 4;
}

struct Precision {
  int bits = 0;  // Of most matrices' codes.
  bool on_gpu = false;
  std::vector<float> input_sizes = {};  // Of the layer's input, as in MatrixSource.
  bool in_last_block = false;

  // Each asks for `extra` more bits than most matrices get, as nearly as the device has them. Only
  // floats are quantised: a part in any other format stays as it is.
  void ask(HostTensor& part, int extra) const;
  void ask(std::vector<HostTensor>& parts, int extra) const;
  // This one is for the stacked outputs [first, end). A part that lies across either is cut there.
  void ask(LinearWeights& weights, int first, int end, int extra) const;
};

// How large each of the norm's outputs tends to be, for MatrixSource::input_sizes.
std::vector<float> sizes_after(const NormWeights& norm);

}  // namespace oriel
