// Where in a checkpoint a projection's or a norm's weights lie.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "compute/operations.h"

namespace oriel {

// Says where outputs or inputs were in a linear layer of the checkpoint, before it was cut or
// sorted.
struct ModulePlaces {
  int first = 0;
  std::shared_ptr<const std::vector<std::int32_t>> order = {};  // Null if it was not sorted.

  int operator[](int i) const { return order ? (*order)[first + i] : first + i; }
};

// Neighbouring outputs that come from one linear layer, which PEFT calls a module.
struct ModuleRun {
  std::string module;
  int module_outputs = 0;
  int count = 0;
  ModulePlaces outputs = {};
};

// Bounds on a matmul's inputs, and on each run of its outputs.
struct Clips {
  struct Bounds {
    float least = 0;
    float most = 0;
    int count = 0;
  };

  Bounds inputs;
  std::vector<Bounds> outputs;
};

// The weights of one matmul. Its parts' outputs are stacked.
struct LinearWeights {
  std::vector<HostTensor> parts;
  std::vector<HostTensor> biases;       // It is empty, or has one bias for each part.
  bool transposed = false;              // Whether the parts are [inputs, outputs].
  std::vector<float> input_sizes = {};  // As in MatrixSource.
  // These are for adapters. The runs cover every output in order, or else there are none.
  std::vector<ModuleRun> modules = {};
  ModulePlaces module_inputs = {};
  // If set, the parts lie in this memory, and not in the checkpoint's.
  std::shared_ptr<const void> decoded = {};
  std::shared_ptr<const Clips> clips = {};
  bool gated = false;  // As in MatrixSource.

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
  int groups = 1;           // As in Norm.
  bool is_mapped = true;    // Whether `weight` lies in the checkpoint's file.
};

}  // namespace oriel
