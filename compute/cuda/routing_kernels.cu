#include "compute/cuda/routing_kernels.h"

#include "compute/cuda/elements.cuh"
#include "compute/cuda/launch.cuh"
#include "compute/cuda/reduce.cuh"

namespace oriel::cuda {
namespace {

constexpr int kChoosingWarps = 4;
constexpr int kSortThreads = 1024;
constexpr int kPairSumThreads = 256;

// Larger for a larger logit, and then for a lower index. NaN has a place in this order too, so a
// row always gets distinct experts that exist.
__device__ std::uint64_t preference(float logit, int expert) {
  const std::uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);
  const std::uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
  return std::uint64_t{ordered} << 32 | ~static_cast<std::uint32_t>(expert);
}

// By a whole warp. Lane j is left with the j-th best expert.
__device__ void choose_experts(const Routing& routing, int row) {
  const auto* const logits = reinterpret_cast<const float*>(address_of(routing.logits, row, 0));
  const int experts = routing.logits.cols;
  const int lane = lane_index();
  int mine = 0;
  std::uint64_t last = 0;
  for (int j = 0; j < routing.per_token; ++j) {
    std::uint64_t best = 0;
    for (int expert = lane; expert < experts; expert += kWarpSize) {
      const std::uint64_t key = preference(logits[expert], expert);
      if ((j == 0 || key < last) && key > best) best = key;
    }
    last = reduce_lanes(best, Largest());
    if (lane == j) mine = static_cast<int>(~static_cast<std::uint32_t>(last));
  }

  const bool chosen = lane < routing.per_token;
  const float largest = __shfl_sync(kAllLanes, logits[mine], 0);
  const float share = chosen ? expf(logits[mine] - largest) : 0;
  float total = share;
  if (!routing.normalize) {
    total = 0;
#pragma unroll 1
    for (int i = lane; i < experts; i += kWarpSize) total += expf(logits[i] - largest);
  }
  float weight = __fdividef(share, reduce_lanes(total, Sum()));
  if (!chosen) return;
  if (routing.expert_scales.data != nullptr) weight *= load_element(routing.expert_scales, 0, mine);
  store_vector(routing.choices + row * routing.per_token + lane, mine);
  store_vector(routing.weights + row * routing.per_token + lane, weight);
}

__global__ void choose_experts_kernel(Routing routing) {
  const int row = block_index() * kChoosingWarps + warp_index();
  if (row < routing.logits.rows) choose_experts(routing, row);
}

// The sum of `value` over the lanes before this one, plus `total`, which grows by all the lanes'.
__device__ int running_total(int value, int& total) {
  int through_mine = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int before = __shfl_up_sync(kAllLanes, through_mine, distance);
    if (lane_index() >= distance) through_mine += before;
  }
  const int start = total + through_mine - value;
  total += __shfl_sync(kAllLanes, through_mine, kWarpSize - 1);
  return start;
}

// By one warp. Turns each expert's count into the position of its first pair.
__device__ void write_groups(const Routing& routing, int* counters) {
  const int experts = routing.logits.cols;
  const int size = routing.group_size;
  int pairs = 0;
  int groups = 0;
  for (int base = 0; base < experts; base += kWarpSize) {
    const int expert = base + lane_index();
    const int count = expert < experts ? counters[expert] : 0;
    const int first = running_total(count, pairs);
    int group = running_total(divide_up(count, size), groups);
#pragma unroll 1
    for (int done = 0; done < count; done += size) {
      store_vector(routing.groups + group++,
                   PairGroup{expert, first + done, min(size, count - done)});
    }
    if (expert < experts) {
      store_vector(routing.counts + expert, count);
      counters[expert] = first;
    }
  }
  const int end = most_groups(pairs, experts, size);
#pragma unroll 1
  for (int group = groups + lane_index(); group < end; group += kWarpSize) {
    store_vector(routing.groups + group, PairGroup{});
  }
}

// A counting sort, by one block. The atomics decide only which column of a product a pair gets,
// and that changes none of its bits. With `choose`, there is a warp for each row.
__global__ void __launch_bounds__(kSortThreads) sort_pairs_kernel(Routing routing, bool choose) {
  int* const counters = reinterpret_cast<int*>(shared_memory());
  const int pairs = routing.logits.rows * routing.per_token;
  if (choose) choose_experts(routing, warp_index());
  for (int i = thread_index(); i < routing.logits.cols; i += block_threads()) counters[i] = 0;
  __syncthreads();
  for (int pair = thread_index(); pair < pairs; pair += block_threads()) {
    atomicAdd(&counters[routing.choices[pair]], 1);
  }
  __syncthreads();
  if (warp_index() == 0) write_groups(routing, counters);
  __syncthreads();
  for (int pair = thread_index(); pair < pairs; pair += block_threads()) {
    store_vector(routing.sorted + atomicAdd(&counters[routing.choices[pair]], 1), pair);
  }
}

__global__ void sum_pairs_kernel(Tensor by_pair, int per_token, Tensor out) {
  const int blocks = divide_up(out.cols, block_threads() * kQuad);
  const int row = block_index() / blocks;
  const int col = (block_index() % blocks * block_threads() + thread_index()) * kQuad;
  if (col >= out.cols) return;
  Quad sum{};
#pragma unroll 4
  for (int j = 0; j < per_token; ++j) {
    const auto part = load_vector<uint2>(address_of(by_pair, row * per_token + j, col));
    sum.at[0] += widen(by_pair.type, part.x);
    sum.at[1] += widen(by_pair.type, part.x >> 16);
    sum.at[2] += widen(by_pair.type, part.y);
    sum.at[3] += widen(by_pair.type, part.y >> 16);
  }
  store_quad(out, row, col, sum);
}

}  // namespace

void route(const Stream& stream, const Routing& routing) {
  const int rows = routing.logits.rows;
  const bool one_launch = rows * kWarpSize <= kSortThreads;
  if (!one_launch) {
    launch("choose experts", choose_experts_kernel,
           {divide_up(rows, kChoosingWarps), kChoosingWarps * kWarpSize}, stream, routing);
  }
  const Grid grid{1, one_launch ? rows * kWarpSize : kSortThreads,
                  routing.logits.cols * sizeof(int)};
  launch("sort rows by expert", sort_pairs_kernel, grid, stream, routing, one_launch);
}

void sum_pairs(const Stream& stream, Tensor by_pair, int per_token, Tensor out) {
  const int threads = threads_for(divide_up(out.cols, kQuad), kPairSumThreads);
  const Grid grid{std::int64_t{out.rows} * divide_up(out.cols, threads * kQuad), threads};
  launch("sum the experts' results", sum_pairs_kernel, grid, stream, by_pair, per_token, out);
}

}  // namespace oriel::cuda
