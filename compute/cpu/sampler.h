// Chooses or scores a token from one row of logits, by the rule in compute/sample_row.h. It makes a
// few passes over the row and sorts nothing.
#pragma once

#include <cstddef>
#include <span>

#include "compute/cpu/isa.h"
#include "compute/sample_row.h"
#include "step/sampling.h"

namespace oriel::cpu {

constexpr std::size_t sampler_scratch_floats(int vocabulary) {
  return 2 * (static_cast<std::size_t>(vocabulary) + 128);
}

// A logit of +infinity is an overflow, and like a NaN gives kNoToken.
using Sampler = ScoredToken (*)(std::span<const float> logits, const SampleRow& row,
                                float* scratch);

Sampler sampler(Isa isa);

}  // namespace oriel::cpu
