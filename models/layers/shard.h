// How a layer cuts out one rank's part of itself, for tensor parallelism. No weight is read.
//
// A rank has some of the heads of each mixer, and some of the inner columns of each MLP and expert.
// So each of those layers gives a term, and the ranks' terms sum to the whole layer's result. Only
// rank 0 keeps a bias that is added to such a term. All else is whole on every rank: embeddings,
// norms, routers, the output head, and a recurrent layer whose heads cannot be parted. Every rank's
// cache has the same layout.
#pragma once

#include <algorithm>
#include <span>
#include <string>

#include "models/layers/weights.h"

namespace oriel {

// Is thrown by a layer that cannot be cut into so many shards.
struct Indivisible {
  std::string why;
};

// Neighbouring heads, rows or columns.
struct Run {
  int first = 0;
  int count = 0;

  [[nodiscard]] Run times(int size) const { return {first * size, count * size}; }
  [[nodiscard]] Run from(int offset) const { return {offset + first, count}; }
};

inline HostTensor rows_in(const HostTensor& tensor, Run run) {
  return rows_of(tensor, run.first, run.count);
}
inline HostTensor cols_in(const HostTensor& tensor, Run run) {
  return cols_of(tensor, run.first, run.count);
}

// These runs of the stacked outputs, one after another.
LinearWeights outputs_in(const LinearWeights& whole, std::span<const Run> runs);

// Every part's inputs can be cut at multiples of this, which is at least `least`.
int input_unit(std::span<const HostTensor> parts, int least = 1);

// Kernels read rows 16 bytes at a time, so a shard's width is a multiple of this.
inline constexpr int kLeastColumns = 8;

struct Shard {
  int rank = 0;
  int ranks = 1;

  // With fewer heads than ranks, neighbouring ranks have the same head.
  [[nodiscard]] bool can_share(int heads) const { return heads % ranks == 0 || ranks % heads == 0; }
  [[nodiscard]] Run my_heads(int heads) const {
    return {rank * heads / ranks, std::max(1, heads / ranks)};
  }
  // This rank's part of a width, in multiples of `least_unit`. `name` is for a refusal.
  [[nodiscard]] Run my_columns(int width, int least_unit, const char* name) const;
  // For a layer's last projection. It drops the bias on all ranks but the first.
  void keep_inputs(LinearWeights& weights, Run run) const;
};

}  // namespace oriel
