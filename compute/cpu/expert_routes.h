// Which experts each row of a batch visits, and those visits sorted by expert. It allocates only
// when it is made.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "compute/cpu/thread_pool.h"
#include "compute/experts.h"

namespace oriel::cpu {

struct Visit {
  int expert = 0;
  float weight = 0;
  int place = 0;  // Among the sorted visits.
};

// Sorted visits to one expert, few enough for one call of a matmul kernel.
struct VisitBlock {
  int expert = 0;
  Range places;
};

class ExpertRoutes {
 public:
  ExpertRoutes(const ExpertsShape& shape, int max_rows);
  static std::size_t bytes(const ExpertsShape& shape, int max_rows);

  // By the rule in ExpertsSource. A row gets distinct experts whatever its logits are.
  void route(Tensor logits, bool normalize, std::span<const float> scales, ThreadPool& pool);

  // From the largest logit down.
  [[nodiscard]] std::span<const Visit> of_row(int row) const {
    return std::span(visits_).subspan(row * per_token_, per_token_);
  }
  [[nodiscard]] std::span<const VisitBlock> blocks() const { return blocks_; }

 private:
  void sort(std::span<Visit> visits);

  std::size_t per_token_;
  std::vector<Visit> visits_;
  std::vector<int> next_place_;  // For each expert.
  std::vector<VisitBlock> blocks_;
};

}  // namespace oriel::cpu
