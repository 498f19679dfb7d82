#include "compute/cpu/sampling/sampler.h"

#include <algorithm>
#include <cmath>

#include "compute/cpu/runtime/dispatch.h"
#include "compute/noise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/sampling/sampler.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/runtime/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

using Values = std::span<const float>;

constexpr float kLowest = std::numeric_limits<float>::lowest();
constexpr int kRun = 32 * kLanes;
constexpr int kNoiseBatch = std::min(64, kRun);

int size_of(Values values) { return static_cast<int>(values.size()); }

// Lanes past the end read as -infinity, so they are never chosen.
HWY_INLINE Vec load_at(Values values, int i) {
  return load_up_to(values.data() + i, size_of(values) - i, -kInfinity);
}

int padded_size(Values values) { return (size_of(values) + 63) / 64 * 64; }

// Values in runs of kRun, perhaps with each run's maximum, or *top*. If the tops are known, a pass
// skips the runs whose top is below its floor, and those runs need not even have been written.
struct Runs {
  Values values;
  Values tops = {};

  [[nodiscard]] bool reaches(float floor, int index) const {
    return tops.empty() || tops[index / kRun] >= floor;
  }
  [[nodiscard]] int end_of(int first) const { return std::min(first + kRun, size_of(values)); }
};

struct Logits : Runs {
  float largest = -kInfinity;  // NaN if any value is.
};

Logits with_tops(Values values, float* tops) {
  Logits logits{{values, {tops, static_cast<std::size_t>(padded_size(values) + kRun - 1) / kRun}}};
  auto numbers = hn::Eq(splat(0), splat(0));
  for (int first = 0; first < padded_size(values); first += kRun) {
    Vec even = splat(-kInfinity);
    Vec odd = even;
    const auto take = [&](Vec x, Vec& top) HWY_ATTR {
      top = hn::Max(top, x);
      numbers = hn::And(numbers, hn::Eq(x, x));
    };
    if (first + kRun <= size_of(values)) {
      ORIEL_UNROLL
      for (int i = 0; i < kRun; i += 2 * kLanes) {
        take(load(values.data() + first + i), even);
        take(load(values.data() + first + i + kLanes), odd);
      }
    } else {
      for (int i = first; i < size_of(values); i += kLanes) take(load_at(values, i), even);
    }
    tops[first / kRun] = max_of_lanes(hn::Max(even, odd));
    logits.largest = std::max(logits.largest, tops[first / kRun]);
  }
  if (!hn::AllTrue(Floats(), numbers)) logits.largest = std::nanf("");
  return logits;
}

int index_of_largest(const Logits& logits) {
  const auto run = std::ranges::find(logits.tops, logits.largest) - logits.tops.begin();
  for (int i = static_cast<int>(run) * kRun;; i += kLanes) {
    const auto found = hn::Eq(load_at(logits.values, i), splat(logits.largest));
    const auto lane = hn::FindFirstTrue(Floats(), found);
    if (lane >= 0) return i + static_cast<int>(lane);
  }
}

// Scores are measured from the best logit, so that no temperature can make them overflow. They keep
// the logits' order, so a run's top score is the score of its top.
struct Scoring {
  float largest;
  float temperature;

  [[nodiscard]] float of(float logit) const { return (logit - largest) / temperature; }
  [[nodiscard]] HWY_INLINE Vec at(Values logits, int i) const {
    return hn::Div(hn::Sub(load_at(logits, i), splat(largest)), splat(temperature));
  }
};

enum class Weight { kOne, kExponential };

// The total of 1, or of e^(x - shift), over the values x that are at least `floor`. A run is summed
// in fp32 and the runs' totals in fp64, so that a large term cannot swallow many small ones.
template <Weight W>
double weight_from(float floor, const Runs& runs, float shift = 0) {
  const Values values = runs.values;
  double total = 0;
  for (int first = 0; first < size_of(values); first += kRun) {
    if (!runs.reaches(floor, first)) continue;
    Vec sum = splat(0);
    for (int i = first, end = runs.end_of(first); i < end; i += kLanes) {
      const Vec x = load_at(values, i);
      const Vec weight = W == Weight::kOne ? splat(1) : exp_nonpositive(hn::Sub(x, splat(shift)));
      sum = hn::Add(sum, hn::IfThenElseZero(hn::Ge(x, splat(floor)), weight));
    }
    total += sum_of_lanes(sum);
  }
  return total;
}

// Copies the values in [low, high] to `to`, which may be where they are.
Runs keep_between(float low, float high, const Runs& runs, float* to) {
  const Values values = runs.values;
  std::size_t kept = 0;
  for (int first = 0; first < size_of(values); first += kRun) {
    if (!runs.reaches(low, first)) continue;
    for (int i = first, end = runs.end_of(first); i < end; i += kLanes) {
      const Vec x = load_at(values, i);
      const auto keep = hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high)));
#if HWY_TARGET == HWY_AVX3
      store(hn::Compress(x, keep), to + kept);
      kept += hn::CountTrue(Floats(), keep);
#else
      // Without the instruction, Highway's Compress is slower than this.
      if (hn::AllFalse(Floats(), keep)) continue;
      for (const float value : values.subspan(i, std::min(kLanes, end - i))) {
        to[kept] = value;
        kept += static_cast<int>(value >= low) & static_cast<int>(value <= high);
      }
#endif
    }
  }
  return {{to, kept}};
}

// Returns the largest score s such that the scores from s up weigh at least `wanted`, or `floor` if
// that is larger. This is quickselect. Filters usually keep few tokens, so it tries high pivots
// first, each the best of several draws.
template <Weight W>
float cut_at(double wanted, float floor, Runs scores, float* scratch) {
  float cut = floor;
  std::uint64_t draws = 0;
  for (int tries = 64; !scores.values.empty(); tries = std::max(1, tries / 4)) {
    float pivot = floor;
    for (int i = 0; i < tries; ++i) {
      const auto index = static_cast<int>(mix_bits(++draws * kNoiseStride) % scores.values.size());
      if (scores.reaches(floor, index)) pivot = std::max(pivot, scores.values[index]);
    }
    const double weight = weight_from<W>(pivot, scores);
    if (weight >= wanted) {
      cut = pivot;
      scores = keep_between(std::nextafter(pivot, kInfinity), 0, scores, scratch);
    } else {
      wanted -= weight;
      scores = keep_between(floor, std::nextafter(pivot, -kInfinity), scores, scratch);
    }
  }
  return cut;
}

// The lowest score that the row's filters keep. The best score is 0, and is always kept.
float lowest_kept(const Logits& logits, Scoring scoring, const SampleRow& row, float* scratch) {
  const int size = padded_size(logits.values);
  const bool top_k = row.top_k > 0 && row.top_k < size;
  float floor = row.min_p > 0 ? std::min(std::log(row.min_p), 0.0F) : kLowest;
  if (!top_k && row.top_p >= 1) return floor;

  float* const tops = scratch + size;
  float* const spare = tops + logits.tops.size();
  std::ranges::transform(logits.tops, tops, [&](float top) { return scoring.of(top); });
  const Runs scores{{scratch, static_cast<std::size_t>(size)}, {tops, logits.tops.size()}};
  // If k runs reach a score, then so do k tokens.
  if (top_k) floor = cut_at<Weight::kOne>(row.top_k, floor, {scores.tops}, spare);
  for (int first = 0; first < size; first += kRun) {
    if (!scores.reaches(floor, first)) continue;
    for (int i = first, end = scores.end_of(first); i < end; i += kLanes) {
      store(i < size_of(logits.values) ? scoring.at(logits.values, i) : splat(-kInfinity),
            scratch + i);
    }
  }

  if (top_k) floor = cut_at<Weight::kOne>(row.top_k, floor, scores, spare);
  if (row.top_p < 1) {
    const double wanted = row.top_p * weight_from<Weight::kExponential>(floor, scores);
    floor = cut_at<Weight::kExponential>(wanted, floor, scores, spare);
  }
  return floor;
}

HWY_INLINE void fill_draws(std::uint64_t key, int first, float* draws) {
  // Counting in 64 bits lets the compiler step the hash's first product, and vectorise the rest.
  std::uint64_t counter = key + static_cast<std::uint64_t>(first) * kNoiseStride;
  for (int i = 0; i < kNoiseBatch; ++i, counter += kNoiseStride) {
    draws[i] = static_cast<float>(noise_bits(counter, 0));
  }
}

// Samples by the Gumbel-max trick: returns the token with the largest score + Gumbel noise, among
// those that score at least `floor`.
//
// The noise is at most -log(u) for the token's uniform draw u, so a token can beat `best` only if
// u <= e^(score - best). That test needs no logarithm, and all but a few tokens fail it. Most fail
// it even with their run's top score, and then need no score of their own.
int draw(const Logits& logits, Scoring scoring, float floor, int favourite, std::uint64_t key) {
  constexpr float kLargestNoise = 22.2F;            // -log(2^-32), rounded up.
  constexpr float kLargestDraw = 0x1p31F * 1.001F;  // With a margin for rounding.
  const Values values = logits.values;
  int winner = favourite;
  float best = gumbel_noise(key, favourite);
  for (int run = 0; run < size_of(values); run += kRun) {
    const float top = scoring.of(logits.tops[run / kRun]);
    if (top < std::max(floor, best - kLargestNoise)) continue;
    const float run_bound = std::exp(std::min(top - best, 0.0F)) * kLargestDraw;

    for (int first = run; first < logits.end_of(run); first += kNoiseBatch) {
      float draws[kNoiseBatch];
      fill_draws(key, first, draws);
      Vec least = load(draws);
      for (int i = kLanes; i < kNoiseBatch; i += kLanes) least = hn::Min(least, load(draws + i));
      if (hn::AllTrue(Floats(), hn::Ge(least, splat(run_bound)))) continue;

      for (int i = first; i < std::min(first + kNoiseBatch, size_of(values)); i += kLanes) {
        const Vec lead = hn::Min(hn::Sub(scoring.at(values, i), splat(best)), splat(0));
        const Vec bound = hn::Mul(exp_nonpositive(lead), splat(kLargestDraw));
        if (hn::AllTrue(Floats(), hn::Ge(load(draws + (i - first)), bound))) continue;
        for (int token = i; token < std::min(i + kLanes, size_of(values)); ++token) {
          const float score = scoring.of(values[token]);
          if (score < floor) continue;
          const float noisy = score + gumbel_noise(key, token);
          if (noisy > best || (noisy == best && token < winner)) {
            best = noisy;
            winner = token;
          }
        }
      }
    }
  }
  return winner;
}

Values adjusted(Values logits, std::span<const LogitAdjustment> adjustments, float* to) {
  for (int i = 0; i < size_of(logits); i += kLanes) store(load_at(logits, i), to + i);
  for (const LogitAdjustment& adjustment : adjustments) {
    float& logit = to[raw(adjustment.token)];
    logit = logit > 0 ? logit / adjustment.repetition : logit * adjustment.repetition;
    // An extreme penalty must not overflow: infinity - infinity would turn a ban into a NaN.
    logit = std::min(std::clamp(logit, -kInfinity, -kLowest) + adjustment.add, -kLowest);
  }
  return {to, logits.size()};
}

// `to` may be where the logits are.
Values masked(Values logits, TokenMask allowed, float* to) {
  static_assert(32 % kLanes == 0, "a vector's bits lie in one word");
  std::uint32_t bits[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = 1U << lane;
  const auto lane_bits = hn::LoadU(Words(), bits);
  for (int i = 0; i < size_of(logits); i += kLanes) {
    const auto index = static_cast<std::size_t>(i / 32);
    const std::uint32_t word = index < allowed.size() ? allowed[index] >> (i % 32) : 0;
    const auto keep = hn::RebindMask(Floats(), hn::TestBit(hn::Set(Words(), word), lane_bits));
    store(hn::IfThenElse(keep, load_at(logits, i), splat(-kInfinity)), to + i);
  }
  return {to, logits.size()};
}

Token choose(Logits logits, const SampleRow& row, float* scratch) {
  if (!row.adjustments.empty() || !row.allowed.empty()) {
    Values values = logits.values;
    if (!row.adjustments.empty()) values = adjusted(values, row.adjustments, scratch);
    if (!row.allowed.empty()) values = masked(values, row.allowed, scratch);
    scratch += padded_size(values);
    logits = with_tops(values, scratch);
    scratch += logits.tops.size();
    if (!std::isfinite(logits.largest)) return kNoToken;
  }
  const int favourite = index_of_largest(logits);
  if (row.temperature <= 0) return Token{favourite};

  const Scoring scoring{logits.largest, row.temperature};
  const float floor = lowest_kept(logits, scoring, row, scratch);
  const std::uint64_t key = noise_key(row.seed, row.choice, row.position);
  return Token{draw(logits, scoring, floor, favourite, key)};
}

// Fills `top` with the largest logits, best first.
void find_top(const Runs& runs, std::span<TokenLogprob> top) {
  const Values logits = runs.values;
  std::size_t found = 0;
  for (int first = 0; first < size_of(logits); first += kRun) {
    if (found == top.size() && !runs.reaches(top.back().logprob, first)) continue;
    for (int i = first; i < runs.end_of(first); i += kLanes) {
      if (found == top.size() &&
          hn::AllFalse(Floats(), hn::Gt(load_at(logits, i), splat(top.back().logprob)))) {
        continue;
      }
      for (int token = i; token < std::min(i + kLanes, size_of(logits)); ++token) {
        if (found == top.size() && logits[token] <= top.back().logprob) continue;
        std::size_t place = found < top.size() ? found++ : found - 1;
        for (; place > 0 && top[place - 1].logprob < logits[token]; --place)
          top[place] = top[place - 1];
        top[place] = {Token{token}, logits[token]};
      }
    }
  }
}

ScoredToken sample(Values values, const SampleRow& row, float* scratch) {
  ScoredToken result;
  const Logits logits = with_tops(values, scratch);
  const float largest = logits.largest;
  if (!std::isfinite(largest)) return result;
  result.token =
      row.given != kNoToken ? row.given : choose(logits, row, scratch + logits.tops.size());
  if (result.token == kNoToken || (row.top_logprobs < 0 && row.given == kNoToken)) return result;

  const double log_total = std::log(weight_from<Weight::kExponential>(kLowest, logits, largest));
  const auto logprob_of = [&](float logit) {
    return static_cast<float>(static_cast<double>(logit) - largest - log_total);
  };
  result.logprob = logprob_of(values[raw(result.token)]);
  result.top_count = std::clamp(row.top_logprobs, 0, std::min(kMaxTopLogprobs, size_of(values)));
  const std::span<TokenLogprob> top = std::span(result.top_storage).first(result.top_count);
  if (!top.empty()) find_top(logits, top);
  for (TokenLogprob& entry : top) entry.logprob = logprob_of(entry.logprob);
  return result;
}

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
oriel::cpu::Sampler oriel::cpu::sampler(Isa isa) { return ORIEL_FOR_ISA(isa, sample); }
#endif
