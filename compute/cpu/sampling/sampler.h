// Chooses or scores a token from one row of logits, by the rule in compute/sample_row.h. One pass
// finds the maximum of each run of tokens, and later passes skip the runs that cannot matter.
// Nothing sorts.
#pragma once

#include <cstddef>
#include <span>

#include "compute/cpu/runtime/isa.h"
#include "compute/sample_row.h"
#include "step/sampling.h"

namespace oriel::cpu {

constexpr std::size_t sampler_scratch_floats(int vocabulary) {
  // Adjusted logits, scores and survivors, and the tops of runs that are at least 32 long.
  const std::size_t row = static_cast<std::size_t>(vocabulary) + 128;
  return 3 * (row + row / 32);
}

// A logit of +infinity is an overflow, and like a NaN gives kNoToken.
using Sampler = ScoredToken (*)(std::span<const float> logits, const SampleRow& row,
                                float* scratch);

Sampler sampler(Isa isa);

}  // namespace oriel::cpu
