// How much memory a model takes on a device, from its description alone.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "models/description.h"

namespace oriel {

// Weights of a format that the device has no kernels for, and so decodes as it loads them.
struct DecodedBytes {
  std::uint64_t stored = 0;
  std::uint64_t kept = 0;
};

struct Footprint {
  std::uint64_t stored = 0;   // Bytes read from the checkpoint, apart from norms and the like.
  std::uint64_t weights = 0;  // On the device, without the experts.
  std::uint64_t activations = 0;
  std::map<std::string, DecodedBytes> decoded;  // By the format's name, with the experts.
};

Footprint footprint_of(const ModelDescription& model, Device& device, int max_rows,
                       int sampled_rows = 0);

// The least work that a token needs, against which a measured speed is compared. It leaves out
// attention and recurrent states.
struct TokenCost {
  std::uint64_t decode_bytes = 0;   // The bytes of weights that a step of one row reads.
  std::uint64_t prefill_flops = 0;  // The matmul FLOPs of a token that needs no logits.
};

TokenCost token_cost(const ModelDescription& model, Device& device, std::uint64_t expert_bytes);

}  // namespace oriel
