// What the checkpoint and the options say about generation: the stop tokens, and the values that
// apply where a request gives none.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace oriel {

struct SamplingDefaults {
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;

  bool operator==(const SamplingDefaults&) const = default;
};

// For a chat whose sampling nobody has set. The tail of a model's whole distribution is junk, and
// one token from it can derail a reply for good. These are llama.cpp's defaults.
inline constexpr SamplingDefaults kMildSampling{
    .temperature = 0.8F, .top_p = 0.95F, .top_k = 40, .min_p = 0.05F};

struct GenerationDefaults {
  std::vector<std::int32_t> stop_token_ids;
  std::vector<std::int32_t> suppressed_token_ids;  // These are never sampled.
  SamplingDefaults sampling;
  std::optional<int> max_tokens;         // For a request that gives no limit.
  std::optional<int> max_output_tokens;  // For every request.
  std::string template_arguments;        // A JSON object, or empty.

  // For a chat that sets no sampling field.
  [[nodiscard]] const SamplingDefaults& chat_sampling() const {
    return sampling == SamplingDefaults{} ? kMildSampling : sampling;
  }
};

}  // namespace oriel
