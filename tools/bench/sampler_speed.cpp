// Times the CPU sampler on one thread, over a vocabulary of 200,000 tokens. The digest covers every
// token and logprob, so a change that keeps it has kept the bits.
#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <exception>
#include <vector>

#include "compute/cpu/sampling/sampler.h"
#include "compute/noise.h"

namespace oriel::cpu {
namespace {

constexpr int kVocabulary = 200'000;
constexpr int kRows = 16;
constexpr int kPasses = 12;

// Gumbel draws fall off as Zipf's law does. At a spread of 2 a few dozen tokens hold most of the
// probability, as in prose. At 0.5 tens of thousands do.
std::vector<float> random_logits(int row, float spread) {
  std::vector<float> logits(kVocabulary);
  for (int token = 0; token < kVocabulary; ++token) {
    logits[token] = spread * gumbel_noise(mix_bits(row + 1), token);
  }
  return logits;
}

// The mean over rows of each row's best pass.
double microseconds(Sampler sample, SampleRow row, const std::vector<std::vector<float>>& rows,
                    std::uint64_t& digest) {
  using Clock = std::chrono::steady_clock;
  std::vector<float> scratch(sampler_scratch_floats(kVocabulary));
  const auto note = [&](Token token, float logprob) {
    digest = mix_bits(mix_bits(digest + raw(token)) + std::bit_cast<std::uint32_t>(logprob));
  };
  Clock::duration total{};
  for (const std::vector<float>& logits : rows) {
    ++row.position;
    Clock::duration best = Clock::duration::max();
    for (int pass = 0; pass < kPasses; ++pass) {
      const Clock::time_point start = Clock::now();
      const ScoredToken result = sample(logits, row, scratch.data());
      best = std::min(best, Clock::now() - start);
      note(result.token, result.logprob);
      for (int i = 0; i < result.top_count; ++i) {
        note(result.top_storage[i].token, result.top_storage[i].logprob);
      }
    }
    total += best;
  }
  return std::chrono::duration<double, std::micro>(total).count() / kRows;
}

void time_sampler() {
  std::vector<LogitAdjustment> seen(2000);
  for (int i = 0; i < std::ssize(seen); ++i) seen[i] = {Token{97 * i}, 1.1F, -0.5F};
  const std::pair<const char*, SampleRow> settings[] = {
      {"greedy", {}},
      {"greedy, 5 logprobs", {.top_logprobs = 5}},
      {"greedy, 2,000 penalised", {.adjustments = seen}},
      {"temperature 1", {.temperature = 1}},
      {"top-k 40", {.temperature = 0.8F, .top_k = 40}},
      {"top-p 0.95", {.temperature = 0.8F, .top_p = 0.95F}},
      {"min-p 0.05", {.temperature = 0.8F, .min_p = 0.05F}},
      {"top-k 20, top-p 0.8", {.temperature = 0.7F, .top_p = 0.8F, .top_k = 20}},
      {"all of them",
       {.top_logprobs = 5,
        .temperature = 0.8F,
        .top_p = 0.95F,
        .top_k = 40,
        .min_p = 0.05F,
        .adjustments = seen}},
  };
  std::vector<std::vector<float>> peaked;
  std::vector<std::vector<float>> flat;
  for (int row = 0; row < kRows; ++row) {
    peaked.push_back(random_logits(row, 2));
    flat.push_back(random_logits(row, 0.5F));
  }
  const Sampler sample = sampler(default_isa());
  std::uint64_t digest = 0;
  std::printf("%-26s%8s%8s\n", "microseconds a row", "peaked", "flat");
  for (const auto& [name, row] : settings) {
    const double on_peaked = microseconds(sample, row, peaked, digest);
    std::printf("%-26s%8.0f%8.0f\n", name, on_peaked, microseconds(sample, row, flat, digest));
  }
  std::printf("digest %016llx\n", static_cast<unsigned long long>(digest));
}

}  // namespace
}  // namespace oriel::cpu

int main() try { oriel::cpu::time_sampler(); } catch (const std::exception& error) {
  std::fprintf(stderr, "sampler_speed: %s\n", error.what());
  return 1;
}
