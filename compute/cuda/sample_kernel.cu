// A block to a row, in a few passes over it. Nothing is sorted, and no float is summed by atomics,
// so the same logits always give the same answer.
#include "compute/cuda/sample_kernel.h"

#include <cfloat>

#include "compute/cuda/elements.cuh"
#include "compute/cuda/launch.cuh"
#include "compute/cuda/reduce.cuh"
#include "compute/noise.h"

namespace oriel::cuda {
namespace {

constexpr int kSampleThreads = 1024;
constexpr int kDigitBits = 8;
constexpr int kBins = 1 << kDigitBits;
constexpr std::uint32_t kSignBit = 0x80000000;

// A value and its token in one integer: a larger value, and then a lower id, is larger. NaN is
// above all others, and 0 is below them.
using Rank = std::uint64_t;

__device__ Rank rank_of(float value, int token) {
  const std::uint32_t bits = __float_as_uint(value + 0.0F);  // -0 ties with 0.
  const std::uint32_t ordered = isnan(value) ? ~0U : bits >= kSignBit ? ~bits : bits | kSignBit;
  return Rank{ordered} << 32 | ~static_cast<std::uint32_t>(token);
}

__device__ int token_of(Rank rank) { return static_cast<int>(~static_cast<std::uint32_t>(rank)); }

__device__ float value_of(Rank rank) {
  const auto ordered = static_cast<std::uint32_t>(rank >> 32);
  return __uint_as_float(ordered >= kSignBit ? ordered - kSignBit : ~ordered);
}

struct Logits {
  float* data;
  int size;

  // Calls visit(token, logit) for this thread's share, which is the same in every pass.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    const Tensor row{data, DType::kF32, 1, size, 0};
    for (int first = thread_index() * kQuad; first < size; first += block_threads() * kQuad) {
      const Quad quad = load_quad(row, 0, first);
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        if (first + i < size) visit(first + i, quad.at[i]);
      }
    }
  }

  // The best rank in this thread's share that is at most `limit`.
  [[nodiscard]] __device__ Rank best_up_to(Rank limit) const {
    Rank best = 0;
    for_each([&](int token, float logit) {
      const Rank rank = rank_of(logit, token);
      if (rank <= limit && rank > best) best = rank;
    });
    return best;
  }
};

// Logits over the temperature, measured from the best so that none can overflow. All are <= 0.
struct Scores {
  Logits logits;
  float largest;
  float temperature;

  [[nodiscard]] __device__ float of(float logit) const { return (logit - largest) / temperature; }

  // The sum of e^score over the scores that are at least `floor`.
  [[nodiscard]] __device__ float mass_from(float floor) const {
    float mass = 0;
    logits.for_each([&](int, float logit) {
      if (const float score = of(logit); score >= floor) mass += expf(score);
    });
    return reduce_block(mass, Sum());
  }
};

// The k-th largest score, by a radix select on the bits of its magnitude.
__device__ float kth_score(const Scores& scores, int k) {
  constexpr int kLaneBins = kBins / kWarpSize;
  int* const bins = reinterpret_cast<int*>(shared_memory() + kReduceBytes);
  std::uint32_t found = 0;  // The digits so far.
#pragma unroll 1
  for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    __syncthreads();
    for (int bin = thread_index(); bin < kBins; bin += block_threads()) bins[bin] = 0;
    __syncthreads();
    scores.logits.for_each([&](int, float logit) {
      const std::uint32_t digits = __float_as_uint(fabsf(scores.of(logit))) >> shift;
      if (digits >> kDigitBits == found) atomicAdd(&bins[digits % kBins], 1);
    });
    __syncthreads();

    // Every warp finds the bins that together hold fewer than k.
    const int* const mine = bins + lane_index() * kLaneBins;
    int own = 0;
    for (int i = 0; i < kLaneBins; ++i) own += mine[i];
    int running = own;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int earlier = __shfl_up_sync(kAllLanes, running, distance);
      if (lane_index() >= distance) running += earlier;
    }
    running -= own;
    int passed_bins = 0;
    int passed_tokens = 0;
    for (int i = 0; i < kLaneBins; ++i) {
      running += mine[i];
      if (running >= k) break;
      ++passed_bins;
      passed_tokens += mine[i];
    }
    found = found << kDigitBits | reduce_lanes(passed_bins, Sum());
    k -= reduce_lanes(passed_tokens, Sum());
  }
  return -__uint_as_float(found);
}

// The token with the largest score + noise among those that score at least `floor`.
//
// The noise is at most -log(u) for the token's uniform draw u, so a token can win only if
// u <= e^(score - best). All but a few fail that test, which needs no logarithm.
__device__ int draw(const Scores& scores, float floor, int favourite, std::uint64_t key) {
  constexpr float kLargestNoise = 22.2F;  // -log(2^-32), rounded up.
  constexpr float kRoundingMargin = 1.001F;
  Rank winner = rank_of(gumbel_noise(key, favourite), favourite);
  scores.logits.for_each([&](int token, float logit) {
    const float score = scores.of(logit);
    const float lead = score - value_of(winner);
    if (score < floor || lead < -kLargestNoise) return;
    if (uniform_noise(key, token) > expf(lead) * kRoundingMargin) return;
    winner = Largest()(winner, rank_of(score + gumbel_noise(key, token), token));
  });
  return token_of(reduce_block(winner, Largest()));
}

// top_p's edge is never found. A winner among more tokens is also the winner among the kept ones
// if it is itself kept; if not, neither is any token below it, and the draw is repeated above it.
// That takes about 1 + log(1 / top_p) rounds.
__device__ int choose(const Logits& logits, Rank best, const SampleTask& task) {
  if (task.temperature <= 0) return token_of(best);
  const Scores scores{logits, value_of(best), task.temperature};
  float floor = task.lowest_score;
  if (task.top_k > 0 && task.top_k < logits.size) {
    floor = fmaxf(floor, kth_score(scores, task.top_k));
  }
  const float wanted = task.top_p < 1 ? task.top_p * scores.mass_from(floor) : 0;
  while (true) {
    const int token = draw(scores, floor, token_of(best), task.noise_key);
    const float score = scores.of(logits.data[token]);
    if (task.top_p >= 1 || score == 0) return token;
    floor = nextafterf(score, 0.0F);
    if (scores.mass_from(floor) < wanted) return token;
  }
}

// Each adjustment's `add` is left holding the logit as it was.
__device__ void adjust(const Logits& logits, LogitAdjustment* adjustments, int count) {
  __syncthreads();
  for (int i = thread_index(); i < count; i += block_threads()) {
    LogitAdjustment& adjustment = adjustments[i];
    float& logit = logits.data[raw(adjustment.token)];
    const float original = logit;
    const float penalised =
        logit > 0 ? logit / adjustment.repetition : logit * adjustment.repetition;
    // An extreme penalty must not overflow: infinity - infinity would turn a ban into a NaN.
    logit = fminf(fminf(penalised, FLT_MAX) + adjustment.add, FLT_MAX);
    adjustment.add = original;
  }
  __syncthreads();
}

__device__ void undo(const Logits& logits, const LogitAdjustment* adjustments, int count) {
  __syncthreads();
  for (int i = thread_index(); i < count; i += block_threads()) {
    logits.data[raw(adjustments[i].token)] = adjustments[i].add;
  }
  __syncthreads();
}

// `mine` is the best of this thread's share. Only the thread whose token is taken looks again.
__device__ void score(const Logits& logits, Rank mine, float largest, int token, int top_count,
                      ScoredToken& out) {
  const float log_total = logf(Scores{logits, largest, 1}.mass_from(-FLT_MAX));
  if (thread_index() == 0) {
    out.logprob = logits.data[token] - largest - log_total;
    out.top_count = top_count;
  }
  for (int i = 0; i < top_count; ++i) {
    const Rank next = reduce_block(mine, Largest());
    if (next != mine) continue;
    out.top_storage[i] = {Token{token_of(next)}, value_of(next) - largest - log_total};
    if (i + 1 < top_count) mine = logits.best_up_to(next - 1);
  }
}

__global__ void __launch_bounds__(kSampleThreads, 1)
    sample_kernel(Tensor rows, const SampleTask* tasks, LogitAdjustment* all_adjustments,
                  ScoredToken* results) {
  const SampleTask task = tasks[block_index()];
  const Logits logits{reinterpret_cast<float*>(address_of(rows, block_index(), 0)), rows.cols};
  LogitAdjustment* const adjustments = all_adjustments + task.first_adjustment;
  ScoredToken& out = results[block_index()];
  if (thread_index() == 0) out = ScoredToken();

  const Rank mine = logits.best_up_to(~Rank{0});
  const Rank best = reduce_block(mine, Largest());
  if (!isfinite(value_of(best))) return;

  int token = raw(task.given);
  if (task.given == kNoToken) {
    Rank favourite = best;
    if (task.adjustments > 0) {
      adjust(logits, adjustments, task.adjustments);
      favourite = reduce_block(logits.best_up_to(~Rank{0}), Largest());
      if (!isfinite(value_of(favourite))) return;
    }
    token = choose(logits, favourite, task);
    if (task.adjustments > 0 && task.top_logprobs >= 0) undo(logits, adjustments, task.adjustments);
  }
  if (thread_index() == 0) out.token = Token{token};
  if (task.top_logprobs >= 0) score(logits, mine, value_of(best), token, task.top_logprobs, out);
}

}  // namespace

void sample_rows(const Stream& stream, Tensor logits, const SampleTask* tasks,
                 LogitAdjustment* adjustments, ScoredToken* out) {
  const Grid grid{logits.rows, threads_for(divide_up(logits.cols, 4 * kQuad), kSampleThreads),
                  kReduceBytes + kBins * sizeof(int)};
  launch("sample", sample_kernel, grid, stream, logits, tasks, adjustments, out);
}

}  // namespace oriel::cuda
