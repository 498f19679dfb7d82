// What a checkpoint says about generation: its stop tokens, and the sampling values that apply
// where a request gives none.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace oriel {

struct GenerationDefaults {
  std::vector<std::int32_t> stop_token_ids;
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

}  // namespace oriel
