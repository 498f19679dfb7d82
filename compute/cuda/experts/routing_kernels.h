// Chooses each row's experts, sorts the choices by expert, and finally sums each row's results. A
// *pair* is a routed token: pair row * per_token + j is that row with its j-th best expert.
#pragma once

#include <cstdint>

#include "compute/cuda/runtime/stream.h"
#include "compute/tensor.h"

namespace oriel::cuda {

// A group is a run of sorted pairs that share an expert. A matmul block works on one group.
struct alignas(16) PairGroup {
  int place = 0;  // The index of the expert's weights: its number, or its slot with offload.
  int first = 0;
  int count = 0;
};

struct Router {
  Tensor logits;
  int per_token = 0;
  bool normalize = true;
  Tensor expert_scales;  // One row, or no data.
};

struct Routing {
  Router router;
  int group_size = 0;

  // route() fills the arrays below.
  std::int32_t* choices = nullptr;  // By pair.
  float* weights = nullptr;         // By pair.
  std::int32_t* sorted = nullptr;   // The pairs, sorted by expert. The sort is not stable.
  std::int32_t* counts = nullptr;   // By expert.
  PairGroup* groups = nullptr;      // most_groups() entries, of which the unused are empty.
};

// Returns an upper bound on the number of groups, whatever the logits are.
constexpr int most_groups(int pairs, int experts, int group_size) {
  const int used = pairs < experts ? pairs : experts;
  return used + (pairs - used) / group_size;
}

void route(const Stream& stream, const Routing& routing);

// out[row] = the sum of its pairs' rows of `by_pair`, best expert first.
void sum_pairs(const Stream& stream, Tensor by_pair, int per_token, Tensor out);

}  // namespace oriel::cuda
