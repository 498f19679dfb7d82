// How much memory a model takes, from its description alone.
#pragma once

#include <cstdint>

#include "models/description.h"

namespace oriel {

struct Footprint {
  std::uint64_t stored = 0;   // What loading reads from the checkpoint, but for norms and the like.
  std::uint64_t weights = 0;  // On the device, without the experts.
  std::uint64_t activations = 0;
};

// A device that computes in 16 bits keeps its weights in 16 bits. One that computes in fp32 keeps
// them as they are stored. Both keep FP8. The first kind also keeps a tally of tokens beside each
// row of logits.
Footprint footprint_of(const ModelDescription& model, DType activation_type, int max_rows,
                       int sampled_rows = 0);

// The least work that a token needs, by which a speed is judged. It leaves attention and recurrent
// states out.
struct TokenCost {
  std::uint64_t decode_bytes = 0;   // Of the weights that a step of one row reads.
  std::uint64_t prefill_flops = 0;  // Of the matmuls for a token whose logits are not wanted.
};

TokenCost token_cost(const ModelDescription& model, DType activation_type,
                     std::uint64_t expert_bytes);

}  // namespace oriel
