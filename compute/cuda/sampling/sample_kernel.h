// The kernels that choose or score a token for each row of logits, by the rule in sample_row.h.
#pragma once

#include <cstdint>
#include <span>

#include "compute/cuda/runtime/stream.h"
#include "compute/device.h"

namespace oriel::cuda {

// A counter is one sequence's token counts: a word for each token id, padded to a multiple of 4. A
// word is kInPrompt if the prompt has the token, plus kGenerated for each time it was generated.
inline constexpr std::uint32_t kInPrompt = 1;
inline constexpr std::uint32_t kGenerated = 2;

struct CountChange {
  Token token;
  std::uint32_t add;
};

// A SampleRow as the GPU reads it. All pointers are to device memory.
struct SampleTask {
  Token given;
  int top_logprobs;
  float temperature;
  float top_p;
  int top_k;           // 0 if it keeps every token.
  float lowest_score;  // log(min_p): lower scores are dropped.
  std::uint64_t noise_key;
  DeviceSpan<const LogitAdjustment> adjustments;
  DeviceSpan<const std::uint32_t> allowed;

  std::uint32_t* counter;                 // Null if the row has no penalties.
  DeviceSpan<const CountChange> changes;  // Each token appears at most once.
  int clears_counts;                      // Whether to zero the counter before the changes.
  float repetition;
  float presence;
  float frequency;
};

// Scratch memory must hold zeros before its first use.
std::size_t sample_scratch_bytes(int max_rows, int vocabulary);

struct SampleLaunch {
  Tensor logits;
  std::span<const SampleTask> host_tasks;  // These say which kernels are needed.
  const SampleTask* tasks;
  std::byte* scratch;
  int max_rows;  // The number of rows that `scratch` was sized for.
  ScoredToken* out;
};

void sample_rows(const Stream& stream, const SampleLaunch& rows);

}  // namespace oriel::cuda
