// Chooses each row's experts, sorts the choices by expert, and in the end sums a row's results.
// A pair is a row with one of its experts: pair row * per_token + j has the row's j-th best.
#pragma once

#include <cstdint>

#include "compute/cuda/runtime/stream.h"
#include "compute/tensor.h"

namespace oriel::cuda {

// A run of the sorted pairs that have one expert. One block of a product works on one group.
struct alignas(16) PairGroup {
  int place = 0;  // Of the expert's weights, in an array of experts.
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

  // The results.
  std::int32_t* choices = nullptr;  // By pair.
  float* weights = nullptr;         // By pair.
  std::int32_t* sorted = nullptr;   // Pairs by expert, and in no fixed order within one.
  std::int32_t* counts = nullptr;   // By expert.
  PairGroup* groups = nullptr;      // most_groups() of them, the spare ones empty.
};

// Whatever the logits are.
constexpr int most_groups(int pairs, int experts, int group_size) {
  const int used = pairs < experts ? pairs : experts;
  return used + (pairs - used) / group_size;
}

void route(const Stream& stream, const Routing& routing);

// out[row] = the sum of its pairs' rows of `by_pair`, best expert first.
void sum_pairs(const Stream& stream, Tensor by_pair, int per_token, Tensor out);

}  // namespace oriel::cuda
