// Dense layers, experts and norms with random weights, for counting and timing. No result is
// checked.
#pragma once

#include <functional>

#include "tests/kernels/trial.h"

namespace oriel::checks {

struct Load {
  std::function<void()> run;
  std::int64_t ideal_bytes = 0;  // Each input read once and each output written once.
  std::int64_t operations = 0;   // Two for each multiply-add.
};

// Makes the load of some rows. It owns the weights, and must outlive what it makes.
using LoadOfRows = std::function<Load(int rows)>;

struct DenseWork {
  int inputs = 0;
  int outputs = 0;
  bool bias = false;
  bool gated = false;
  bool logits = false;
  bool fp8 = false;  // In blocks of 128 x 128.
  IntegerFormat integers = {};
};

// A run takes the next of `copies` of the weights, so that a GPU's cache holds none.
LoadOfRows dense_load(Trial& trial, const DenseWork& work, int copies);
// With routing, which is uniform, and the sum.
LoadOfRows experts_load(Trial& trial, const ExpertsShape& shape, int max_rows, int copies);
// With the residual's add.
Load norm_load(Trial& trial, int rows, int cols);

}  // namespace oriel::checks
