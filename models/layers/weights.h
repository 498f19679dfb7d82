// Where in a checkpoint a projection's or a norm's weights lie.
#pragma once

#include <vector>

#include "compute/operations.h"

namespace oriel {

// The weights of one matmul. Its parts' outputs are stacked.
struct LinearWeights {
  std::vector<HostTensor> parts;
  std::vector<HostTensor> biases;       // It is empty, or has one bias for each part.
  bool transposed = false;              // Whether the parts are [inputs, outputs].
  std::vector<float> input_sizes = {};  // As in MatrixSource.

  // The result has no bias, since the loader must first decode that to floats.
  [[nodiscard]] MatrixSource source() const {
    return {.parts = parts, .transposed = transposed, .input_sizes = input_sizes};
  }
  [[nodiscard]] int inputs() const { return inputs_of(source()); }
  [[nodiscard]] int outputs() const { return outputs_of(source()); }
};

// With a size of 0, there is no norm.
struct NormWeights {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  int size = 0;
  HostTensor weight;  // It is repeated to fill `size`. With none, every weight is 1.
  HostTensor bias;
  float weight_offset = 0;  // Some families store each weight minus 1.
  float weight_scale = 1;   // A factor on the norm's output.
};

}  // namespace oriel
