// What to do with one row of logits. Every device follows the same rule:
//
//  1. Logprobs, if wanted, are the log-softmax of the logits as given.
//  2. Adjustments and the mask are applied. At temperature 0 the largest logit wins.
//  3. Logits are divided by the temperature. min_p, top_k and top_p then apply in that order, each
//     over the tokens that the one before kept. Tokens that tie with a kept one are kept.
//  4. The kept token with the largest logit + gumbel_noise(...) wins (see noise.h).
#pragma once

#include <cstdint>
#include <span>

#include "step/sampling.h"

namespace oriel {

// logit = (logit > 0 ? logit / repetition : logit * repetition) + add.
struct LogitAdjustment {
  Token token{};
  float repetition = 1;
  float add = 0;  // -infinity bans the token.
};

// A sequence's penalties, for a device with a queue. Such a device keeps the token counts itself,
// and is sent only the new tokens. Other devices get penalties as adjustments.
struct Penalties {
  // This identifies the sequence from its first generated token on. It is null without penalties.
  const void* sequence = nullptr;
  std::span<const Token> tokens;
  Position prompt_length = 0;
  float repetition = 1;
  float presence = 0;
  float frequency = 0;
};

struct SampleRow {
  Token given = kNoToken;  // If set, this token is scored and nothing is sampled.
  int top_logprobs = -1;   // -1: no logprobs at all.

  float temperature = 0;
  float top_p = 1;
  int top_k = 0;
  float min_p = 0;
  std::span<const LogitAdjustment> adjustments;  // Each token at most once.
  TokenMask allowed;
  Penalties penalties;

  std::uint64_t seed = 0;
  std::uint32_t choice = 0;
  Position position = 0;  // Of the token being chosen.
};

}  // namespace oriel
