// The kernel that chooses or scores a token for each row of logits, by the rule in sample_row.h.
#pragma once

#include "compute/cuda/stream.h"
#include "compute/device.h"

namespace oriel::cuda {

// A SampleRow as the card reads it.
struct SampleTask {
  Token given;
  int top_logprobs;
  float temperature;
  float top_p;
  int top_k;
  float lowest_score;  // From min_p.
  int first_adjustment;
  int adjustments;
  std::uint64_t noise_key;
};

// All pointers are to device memory. `logits` and `adjustments` are overwritten.
void sample_rows(const Stream& stream, Tensor logits, const SampleTask* tasks,
                 LogitAdjustment* adjustments, ScoredToken* out);

}  // namespace oriel::cuda
