// How a request's tokens are chosen, and what is reported about each.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "step/types.h"

namespace oriel {

inline constexpr int kMaxTopLogprobs = 20;

// Bit t % 32 of word t / 32 is set if token t may be chosen. Tokens past its end may not, but an
// empty mask allows them all.
using TokenMask = std::span<const std::uint32_t>;

struct LogitBias {
  Token token{};
  float bias = 0;
};

struct SamplingParams {
  float temperature = 1;  // 0 is greedy, with ties going to the lowest id.
  float top_p = 1;
  int top_k = 0;  // 0 keeps every token.
  float min_p = 0;
  float presence_penalty = 0;    // Counts generated tokens.
  float frequency_penalty = 0;   // Counts generated tokens.
  float repetition_penalty = 1;  // Counts the prompt too.
  std::vector<LogitBias> logit_bias;

  // Noise is a function of these two, the position and the token id, and of nothing else.
  std::uint64_t seed = 0;
  std::uint32_t choice = 0;

  // If set, logprobs are computed, with this many of the likeliest tokens beside each.
  std::optional<int> top_logprobs;

  // The first position whose token the penalties count. Empty if there are none.
  [[nodiscard]] std::optional<Position> penalised_from(Position prompt_length) const {
    if (repetition_penalty != 1) return 0;
    if (presence_penalty != 0 || frequency_penalty != 0) return prompt_length;
    return std::nullopt;
  }
};

struct TokenLogprob {
  Token token = kNoToken;
  float logprob = 0;
};

// A sampled or given token. Logprobs are the model's own: before bias, penalties and temperature.
// `token` is kNoToken if the logits held a NaN or left nothing to choose.
struct ScoredToken {
  Token token = kNoToken;
  float logprob = 0;
  int top_count = 0;
  std::array<TokenLogprob, kMaxTopLogprobs> top_storage{};

  // The likeliest tokens, best first, with ties going to the lowest id.
  [[nodiscard]] std::span<const TokenLogprob> top() const {
    return std::span(top_storage).first(top_count);
  }
};

}  // namespace oriel
