// Each block takes a slice of 4,096 logits. In every kernel, the last of a row's blocks to finish
// combines their results. Nothing is sorted, and atomics sum only integers, so the same logits
// always give the same answer.
//
//   survey  finds the best token, the log-sum-exp and the top logprobs: all a greedy row needs.
//   cut     finds one digit of the top_k or top_p threshold by radix select, in three launches.
//   draw    picks the best score + noise at or above the threshold (the Gumbel-max trick).
#include "compute/cuda/sampling/sample_kernel.h"

#include <algorithm>

#include "compute/cuda/sampling/sample_slice.cuh"
#include "compute/noise.h"

namespace oriel::cuda {
namespace {

using Weight = unsigned long long;  // The type that atomicAdd takes.

// A score's magnitude has 31 bits, so the top digit has one more than the other two.
constexpr int kDigitBits = 10;
constexpr int kBins = 2 << kDigitBits;
constexpr int kTopShift = 2 * kDigitBits;
// Probability is summed in fixed point. Shared memory has only 32-bit native atomics, so there a
// weight is split into two halves, each small enough that a whole slice's sum fits.
constexpr int kHalfBits = 19;
constexpr float kWholeWeight = 0x1p38F;
static_assert(2 * kBins <= kSliceWords && Weight{kSliceWords} << kHalfBits <= UINT32_MAX);

struct SliceResult {
  Rank best_given;  // The best logit before penalties, bias and mask.
  Rank best;
  Rank winner;
  Rank top[kMaxTopLogprobs];
  float mass;  // The sum of e^(logit - best_given).
};

struct RowProgress {
  Rank favourite;
  Weight wanted;         // The mass or count still to find among scores that start with `digits`.
  std::uint32_t digits;  // The leading digits of the threshold's magnitude, as found so far.
  float floor;           // The lowest score that is kept.
  float largest;         // A logprob is logit - largest - log_total.
  float log_total;
  int done;
};

struct RowScratch {
  Weight bins[kBins];  // `bins` and `arrived` are zero between kernels.
  int arrived;
  RowProgress progress;
};

struct SampleGrid {
  Tensor logits;
  const SampleTask* tasks;
  RowScratch* rows;
  SliceResult* results;
  ScoredToken* out;
  int slices;  // The number of slices in a row.

  [[nodiscard]] __device__ int row() const { return block_index() / slices; }
  [[nodiscard]] __device__ Slice slice() const { return {logits, row(), block_index() % slices}; }
  [[nodiscard]] __device__ SliceResult& result() const { return results[block_index()]; }

  // Returns true in the row's last block to arrive, which sees all that the others wrote. In PTX's
  // memory model a fence releases only through an atomic of its own thread, so the fence must come
  // between the barrier and the atomicAdd.
  [[nodiscard]] __device__ bool arrives_last() const {
    __syncthreads();
    if (slices == 1) return true;
    bool last = false;
    if (thread_index() == 0) {
      int* const arrived = &rows[row()].arrived;
      __threadfence();
      last = atomicAdd(arrived, 1) == slices - 1;
      __threadfence();
      if (last) *arrived = 0;
    }
    return reduce_block(last ? 1 : 0, Sum()) != 0;
  }

  // Calls visit(result) for this thread's share of the row's slices.
  template <typename Visit>
  __device__ void for_each_result(Visit visit) const {
    for (int i = thread_index(); i < slices; i += block_threads())
      visit(results[row() * slices + i]);
  }

  template <typename Pick>
  [[nodiscard]] __device__ Rank best_of(Pick pick) const {
    Rank best = 0;
    for_each_result([&](const SliceResult& slice) { best = Largest()(best, pick(slice)); });
    return reduce_block(best, Largest());
  }
};

// A score is (logit - the best logit) / temperature, so it is at most 0 and exp cannot overflow.
struct Scores {
  float largest;
  float temperature;

  [[nodiscard]] __device__ float of(float logit) const { return (logit - largest) / temperature; }
};

// Calls take(i, rank) for each of the block's `count` best ranks, in the thread that holds it. Only
// that thread then searches its values again.
template <typename BestUpTo, typename Take>
__device__ __forceinline__ void take_best(int count, BestUpTo best_up_to, Take take) {
  Rank mine = count > 0 ? best_up_to(~Rank{0}) : 0;
  for (int i = 0; i < count; ++i) {
    if (reduce_block(mine, Largest()) != mine) continue;
    take(i, mine);
    mine = best_up_to(mine - 1);
  }
}

__device__ void report_token(const SampleGrid& grid, const RowProgress& progress, int token) {
  const int top_count = grid.tasks[grid.row()].top_logprobs;
  const bool scored = token >= 0 && top_count >= 0;
  ScoredToken& out = grid.out[grid.row()];
  out.token = Token{token};
  out.top_count = scored ? top_count : 0;
  out.logprob =
      scored ? load_element(grid.logits, grid.row(), token) - progress.largest - progress.log_total
             : 0;
}

// Reports the top logprobs, and returns the logarithm of the sum of e^(logit - largest).
__device__ float join_logprobs(const SampleGrid& grid, int top_count, float largest) {
  float mass = 0;
  grid.for_each_result([&](const SliceResult& slice) {
    mass += slice.mass * expf(value_of(slice.best_given) - largest);
  });
  const float log_total = logf(reduce_block(mass, Sum()));
  const auto best_up_to = [&](Rank limit) {
    Rank best = 0;
    for (int i = thread_index(); i < grid.slices * top_count; i += block_threads()) {
      const Rank rank = grid.results[grid.row() * grid.slices + i / top_count].top[i % top_count];
      if (rank <= limit && rank > best) best = rank;
    }
    return best;
  };
  take_best(top_count, best_up_to, [&](int i, Rank rank) {
    grid.out[grid.row()].top_storage[i] = {Token{token_of(rank)},
                                           value_of(rank) - largest - log_total};
  });
  return log_total;
}

__device__ void join_survey(const SampleGrid& grid, const SampleTask& task) {
  RowProgress progress{};
  progress.largest = value_of(grid.best_of([](const SliceResult& r) { return r.best_given; }));
  progress.favourite = grid.best_of([](const SliceResult& r) { return r.best; });
  progress.floor = task.lowest_score;
  const bool sound = isfinite(progress.largest) && isfinite(value_of(progress.favourite));
  if (sound && task.top_logprobs >= 0) {
    progress.log_total = join_logprobs(grid, task.top_logprobs, progress.largest);
  }
  if (thread_index() != 0) return;
  const bool given = task.given != kNoToken;
  progress.done = !sound || given || task.temperature <= 0 ? 1 : 0;
  grid.rows[grid.row()].progress = progress;
  if (progress.done == 0) return;
  report_token(grid, progress,
               !sound  ? -1
               : given ? raw(task.given)
                       : token_of(progress.favourite));
}

__global__ void __launch_bounds__(kSliceThreads, 2) survey_kernel(SampleGrid grid) {
  const SampleTask& task = grid.tasks[grid.row()];
  SliceResult& result = grid.result();
  Slice slice = grid.slice();
  slice.load();
  slice.count(task);

  Rank best = reduce_block(slice.best_up_to(~Rank{0}), Largest());
  if (thread_index() == 0) result.best_given = best;
  if (task.top_logprobs >= 0) {
    float mass = 0;
    slice.for_each([&](int, float logit) {
      if (logit >= -FLT_MAX) mass += expf(logit - value_of(best));
    });
    mass = reduce_block(mass, Sum());
    if (thread_index() == 0) result.mass = mass;
    take_best(
        task.top_logprobs, [&](Rank limit) { return slice.best_up_to(limit); },
        [&](int i, Rank rank) { result.top[i] = rank; });
  }
  if (changes_logits(task)) {
    slice.adjust(task);
    best = reduce_block(slice.best_up_to(~Rank{0}), Largest());
  }
  if (thread_index() == 0) result.best = best;
  if (grid.arrives_last()) join_survey(grid, task);
}

// One radix-select pass: the digit at `shift` of the threshold for top_p's mass or top_k's count.
struct CutDigit {
  bool by_mass;
  int shift;

  [[nodiscard]] __device__ int bits() const { return kDigitBits + (shift == kTopShift ? 1 : 0); }
  [[nodiscard]] __device__ std::uint32_t earlier_digits(float score) const {
    return __float_as_uint(fabsf(score)) >> (shift + bits());
  }
  [[nodiscard]] __device__ std::uint32_t of(float score) const {
    return __float_as_uint(fabsf(score)) >> shift & ((1U << bits()) - 1);
  }
};

__device__ void add_to_bins(const SampleGrid& grid, const SampleTask& task,
                            const RowProgress& progress, CutDigit cut) {
  Slice slice = grid.slice();
  slice.load();
  slice.adjust(task);
  auto* const low = slice_words<std::uint32_t>();
  auto* const high = low + kBins;
  for (int i = thread_index(); i < 2 * kBins; i += block_threads()) low[i] = 0;
  __syncthreads();
  const Scores scores{value_of(progress.favourite), task.temperature};
  slice.for_each([&](int, float logit) {
    const float score = scores.of(logit);
    if (score < progress.floor || cut.earlier_digits(score) != progress.digits) return;
    const Weight weight = cut.by_mass ? static_cast<Weight>(expf(score) * kWholeWeight) : 1;
    const auto upper = static_cast<std::uint32_t>(weight >> kHalfBits);
    const auto lower = static_cast<std::uint32_t>(weight % (1 << kHalfBits));
    if (lower != 0) atomicAdd(&low[cut.of(score)], lower);
    if (upper != 0) atomicAdd(&high[cut.of(score)], upper);
  });
  __syncthreads();
  for (int bin = thread_index(); bin < kBins; bin += block_threads()) {
    const Weight weight = (Weight{high[bin]} << kHalfBits) + low[bin];
    if (weight != 0) atomicAdd(&grid.rows[grid.row()].bins[bin], weight);
  }
}

// Returns the exclusive prefix sum of `own` over the block's threads.
__device__ Weight sum_before(Weight own) {
  Weight running = own;
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Weight earlier = __shfl_up_sync(kAllLanes, running, distance);
    if (lane_index() >= distance) running += earlier;
  }
  auto* const by_warp = slice_words<Weight>();
  if (lane_index() == kWarpSize - 1) by_warp[warp_index()] = running;
  __syncthreads();
  for (int warp = 0; warp < warp_index(); ++warp) running += by_warp[warp];
  return running - own;
}

__device__ void choose_bin(RowScratch& row, const SampleTask& task, RowProgress progress,
                           CutDigit cut) {
  const int share = divide_up(kBins, block_threads());
  const int first = thread_index() * share;
  const int end = min(first + share, kBins);
  Weight own = 0;
  for (int bin = first; bin < end; ++bin) own += row.bins[bin];
  if (cut.shift == kTopShift) {
    const Weight total = reduce_block(own, Sum());
    const Weight wanted = cut.by_mass ? static_cast<Weight>(static_cast<double>(total) * task.top_p)
                                      : static_cast<Weight>(task.top_k);
    progress.wanted = wanted < 1 ? 1 : wanted < total ? wanted : total;
  }
  Weight passed = sum_before(own);
  for (int bin = first; own != 0 && bin < end; ++bin) {
    const Weight weight = row.bins[bin];
    row.bins[bin] = 0;
    if (passed < progress.wanted && progress.wanted <= passed + weight) {
      const std::uint32_t digits = progress.digits << kDigitBits | bin;
      row.progress.wanted = progress.wanted - passed;
      row.progress.digits = cut.shift == 0 ? 0 : digits;
      if (cut.shift == 0) row.progress.floor = -__uint_as_float(digits);
    }
    passed += weight;
  }
}

__global__ void __launch_bounds__(kSliceThreads, 2) cut_kernel(SampleGrid grid, CutDigit cut) {
  const SampleTask& task = grid.tasks[grid.row()];
  const RowProgress progress = grid.rows[grid.row()].progress;
  if (progress.done != 0 || (cut.by_mass ? task.top_p >= 1 : task.top_k == 0)) return;
  // Most slices have no score high enough to matter, and skip the histogram.
  const float best =
      Scores{value_of(progress.favourite), task.temperature}.of(value_of(grid.result().best));
  if (best >= progress.floor && cut.earlier_digits(best) <= progress.digits) {
    add_to_bins(grid, task, progress, cut);
  }
  if (grid.arrives_last()) choose_bin(grid.rows[grid.row()], task, progress, cut);
}

// Gumbel noise is at most -log(u) for the token's uniform draw u, so a token can win only if u <=
// e^(score - best). All but a few fail that test, which needs no logarithm.
__global__ void __launch_bounds__(kSliceThreads, 2) draw_kernel(SampleGrid grid) {
  constexpr float kLargestNoise = 22.2F;  // -log(2^-32), rounded up.
  constexpr float kRoundingMargin = 1.001F;
  const SampleTask& task = grid.tasks[grid.row()];
  const RowProgress progress = grid.rows[grid.row()].progress;
  if (progress.done != 0) return;
  const Scores scores{value_of(progress.favourite), task.temperature};
  const int favourite = token_of(progress.favourite);
  Rank winner = rank_of(gumbel_noise(task.noise_key, favourite), favourite);
  const auto may_win = [&](float score) {
    return score >= progress.floor && score - value_of(winner) >= -kLargestNoise;
  };
  if (may_win(scores.of(value_of(grid.result().best)))) {
    Slice slice = grid.slice();
    slice.load();
    slice.adjust(task);
    slice.for_each([&](int token, float logit) {
      const float score = scores.of(logit);
      if (!may_win(score)) return;
      const float bound = expf(score - value_of(winner)) * kRoundingMargin;
      if (uniform_noise(task.noise_key, token) > bound) return;
      winner = Largest()(winner, rank_of(score + gumbel_noise(task.noise_key, token), token));
    });
    winner = reduce_block(winner, Largest());
  }
  if (thread_index() == 0) grid.result().winner = winner;
  if (!grid.arrives_last()) return;
  winner = grid.best_of([](const SliceResult& result) { return result.winner; });
  if (thread_index() == 0) report_token(grid, progress, token_of(winner));
}

}  // namespace

std::size_t sample_scratch_bytes(int max_rows, int vocabulary) {
  return max_rows * (sizeof(RowScratch) + divide_up(vocabulary, kSliceWords) * sizeof(SliceResult));
}

void sample_rows(const Stream& stream, const SampleLaunch& rows) {
  const int vocabulary = rows.logits.cols;
  auto* const scratch = reinterpret_cast<RowScratch*>(rows.scratch);
  const SampleGrid grid{rows.logits, rows.tasks,
                        scratch,     reinterpret_cast<SliceResult*>(scratch + rows.max_rows),
                        rows.out,    divide_up(vocabulary, kSliceWords)};
  const Grid shape{std::int64_t{rows.logits.rows} * grid.slices,
                   threads_for(divide_up(vocabulary, kOwnTokens), kSliceThreads),
                   kSliceSharedBytes};
  const auto any_draws = [&](auto needs) {
    return std::ranges::any_of(rows.host_tasks, [&](const SampleTask& task) {
      return task.given == kNoToken && task.temperature > 0 && needs(task);
    });
  };
  const auto cut = [&](bool by_mass) {
    for (int shift = kTopShift; shift >= 0; shift -= kDigitBits) {
      launch("filter logits", cut_kernel, shape, stream, grid, CutDigit{by_mass, shift});
    }
  };
  launch("survey logits", survey_kernel, shape, stream, grid);
  if (any_draws([](const SampleTask& task) { return task.top_k > 0; })) cut(false);
  if (any_draws([](const SampleTask& task) { return task.top_p < 1; })) cut(true);
  if (any_draws([](const SampleTask&) { return true; })) {
    launch("draw tokens", draw_kernel, shape, stream, grid);
  }
}

}  // namespace oriel::cuda
