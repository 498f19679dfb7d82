// Carries rows to the sampling kernel and its tokens back: logits never leave the card.
#pragma once

#include <span>
#include <vector>

#include "compute/cuda/sample_kernel.h"

namespace oriel::cuda {

class Sampler {
 public:
  Sampler(Stream& stream, int max_rows, int vocabulary);

  void sample(Tensor logits, std::span<const SampleRow> rows, std::span<ScoredToken> out);

 private:
  // Starts as many of `rows` as have room for their adjustments, and returns how many.
  int start(Tensor logits, std::span<const SampleRow> rows, ScoredToken* results);

  Stream& stream_;
  int vocabulary_;
  std::vector<SampleTask> tasks_;
  std::vector<LogitAdjustment> adjustments_;
  Buffer card_tasks_;
  Buffer card_adjustments_;
  Buffer card_results_;
};

}  // namespace oriel::cuda
