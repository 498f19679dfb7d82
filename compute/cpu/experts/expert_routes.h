// Routes each row of a batch to its experts, and sorts the routed tokens by expert with a counting
// sort. Only the constructor allocates.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "compute/cpu/runtime/thread_pool.h"
#include "compute/experts.h"

namespace oriel::cpu {

struct RoutedToken {
  int expert = 0;
  float weight = 0;
  int place = 0;  // Its index among the sorted routed tokens.
};

// A range of one expert's sorted routed tokens, short enough for one call of a matmul kernel.
struct RoutedBlock {
  int expert = 0;
  Range places;
};

class ExpertRoutes {
 public:
  ExpertRoutes(const ExpertsShape& shape, int max_rows);
  static std::size_t bytes(const ExpertsShape& shape, int max_rows);

  // Routes by the rule in ExpertsSource. A row gets distinct experts whatever its logits are.
  void route(Tensor logits, bool normalize, std::span<const float> scales, ThreadPool& pool);

  // Returns a row's routed tokens, from the largest logit down.
  [[nodiscard]] std::span<const RoutedToken> of_row(int row) const {
    return std::span(routed_).subspan(row * per_token_, per_token_);
  }
  [[nodiscard]] std::span<const RoutedBlock> blocks() const { return blocks_; }

 private:
  void sort(std::span<RoutedToken> routed);

  std::size_t per_token_;
  std::vector<RoutedToken> routed_;
  std::vector<int> next_place_;  // For each expert.
  std::vector<RoutedBlock> blocks_;
};

}  // namespace oriel::cpu
