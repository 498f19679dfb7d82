#include "compute/cuda/experts/routing_kernels.h"

#include "compute/cuda/experts/choose_experts.cuh"

namespace oriel::cuda {
namespace {

constexpr int kChoosingWarps = 4;
constexpr int kSortThreads = 1024;
constexpr int kPairSumThreads = 256;

// A whole warp calls this for one row.
__device__ void write_choices(const Routing& routing, int row) {
  const Choice choice = choose_experts(routing.router, row);
  if (lane_index() >= routing.router.per_token) return;
  const int pair = row * routing.router.per_token + lane_index();
  store_vector(routing.choices + pair, choice.expert);
  store_vector(routing.weights + pair, choice.weight);
}

__global__ void choose_experts_kernel(Routing routing) {
  let_next_kernel_start();
  await_earlier_kernels();
  const int row = block_index() * kChoosingWarps + warp_index();
  if (row < routing.router.logits.rows) write_choices(routing, row);
}

// Returns `total` plus the warp's exclusive prefix sum of `value`, then adds the whole sum to it.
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

// One warp writes the groups, and turns each expert's count into the position of its first pair.
__device__ void write_groups(const Routing& routing, int* counters) {
  const int experts = routing.router.logits.cols;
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

// One block sorts the pairs by counting sort. The atomics decide only a pair's place within its
// expert's matmul, which changes no bit of its result. With `choose`, a warp first routes each row.
__global__ void __launch_bounds__(kSortThreads) sort_pairs_kernel(Routing routing, bool choose) {
  let_next_kernel_start();
  await_earlier_kernels();
  int* const counters = reinterpret_cast<int*>(shared_memory());
  const int pairs = routing.router.logits.rows * routing.router.per_token;
  if (choose) write_choices(routing, warp_index());
  for (int i = thread_index(); i < routing.router.logits.cols; i += block_threads())
    counters[i] = 0;
  __syncthreads();
  for (int pair = thread_index(); pair < pairs; pair += block_threads()) {
    atomicAdd(&counters[load_vector<int>(routing.choices + pair)], 1);
  }
  __syncthreads();
  if (warp_index() == 0) write_groups(routing, counters);
  __syncthreads();
  for (int pair = thread_index(); pair < pairs; pair += block_threads()) {
    store_vector(routing.sorted + atomicAdd(&counters[load_vector<int>(routing.choices + pair)], 1),
                 pair);
  }
}

__global__ void sum_pairs_kernel(Tensor by_pair, int per_token, Tensor out) {
  let_next_kernel_start();
  await_earlier_kernels();
  const int blocks = divide_up(out.cols, block_threads() * kQuad);
  const int row = block_index() / blocks;
  const int col = (block_index() % blocks * block_threads() + thread_index()) * kQuad;
  if (col >= out.cols) return;
  // The sum starts at -0, the only value whose addition leaves every first term unchanged.
  Quad sum{{-0.0F, -0.0F, -0.0F, -0.0F}};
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
  const int rows = routing.router.logits.rows;
  const bool one_launch = rows * kWarpSize <= kSortThreads;
  if (!one_launch) {
    launch("choose experts", choose_experts_kernel,
           {divide_up(rows, kChoosingWarps), kChoosingWarps * kWarpSize, 0, /*starts_early=*/true},
           stream, routing);
  }
  const Grid grid{1, one_launch ? rows * kWarpSize : kSortThreads,
                  routing.router.logits.cols * sizeof(int), /*starts_early=*/true};
  launch("sort rows by expert", sort_pairs_kernel, grid, stream, routing, one_launch);
}

void sum_pairs(const Stream& stream, Tensor by_pair, int per_token, Tensor out) {
  const int threads = threads_for(divide_up(out.cols, kQuad), kPairSumThreads);
  const Grid grid{std::int64_t{out.rows} * divide_up(out.cols, threads * kQuad), threads, 0,
                  /*starts_early=*/true};
  launch("sum the experts' results", sum_pairs_kernel, grid, stream, by_pair, per_token, out);
}

}  // namespace oriel::cuda
