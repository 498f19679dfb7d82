#include "compute/cpu/experts/expert_routes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compute/cpu/matmul/matmul_kernel.h"
#include "compute/cpu/rows/row_kernels.h"

namespace oriel::cpu {
namespace {

// Routing costs about as much per logit as this many elements of an elementwise operation.
constexpr int kLogitCost = 16;

std::size_t most_blocks(const ExpertsShape& shape, int max_rows) {
  return shape.experts + static_cast<std::size_t>(max_rows) * shape.per_token / kMatmulBlockRows;
}

// Finds the top k by an insertion sort that keeps only the first k.
void choose_largest(std::span<const float> logits, std::span<RoutedToken> chosen) {
  for (std::size_t expert = 0; expert < logits.size(); ++expert) {
    std::size_t rank = std::min(expert, chosen.size());
    for (; rank > 0 && logits[expert] > logits[chosen[rank - 1].expert]; --rank) {
      if (rank < chosen.size()) chosen[rank] = chosen[rank - 1];
    }
    if (rank < chosen.size()) chosen[rank].expert = static_cast<int>(expert);
  }
}

void weigh(std::span<const float> logits, bool normalize, std::span<const float> scales,
           std::span<RoutedToken> chosen) {
  const float largest = logits[chosen.front().expert];
  float total = 0;
  for (RoutedToken& token : chosen) {
    token.weight = std::exp(logits[token.expert] - largest);
    if (normalize) total += token.weight;
  }
  if (!normalize) {
    for (const float logit : logits) total += std::exp(logit - largest);
  }
  for (RoutedToken& token : chosen) {
    token.weight = token.weight / total * (scales.empty() ? 1 : scales[token.expert]);
  }
}

}  // namespace

ExpertRoutes::ExpertRoutes(const ExpertsShape& shape, int max_rows)
    : per_token_(shape.per_token), routed_(max_rows * per_token_), next_place_(shape.experts) {
  blocks_.reserve(most_blocks(shape, max_rows));
}

std::size_t ExpertRoutes::bytes(const ExpertsShape& shape, int max_rows) {
  return sizeof(RoutedToken) * max_rows * shape.per_token + sizeof(int) * shape.experts +
         sizeof(RoutedBlock) * most_blocks(shape, max_rows);
}

void ExpertRoutes::route(Tensor logits, bool normalize, std::span<const float> scales,
                         ThreadPool& pool) {
  const std::span routed = std::span(routed_).first(logits.rows * per_token_);
  pool.for_each_row(logits.rows, std::int64_t{logits.cols} * kLogitCost, [&](int row) {
    const std::span<const float> values(row_of(logits, row), logits.cols);
    const std::span chosen = routed.subspan(row * per_token_, per_token_);
    choose_largest(values, chosen);
    weigh(values, normalize, scales, chosen);
  });
  sort(routed);
}

void ExpertRoutes::sort(std::span<RoutedToken> routed) {
  std::ranges::fill(next_place_, 0);
  for (const RoutedToken& token : routed) ++next_place_[token.expert];
  blocks_.clear();
  int first = 0;
  for (int expert = 0; expert < std::ssize(next_place_); ++expert) {
    const int count = std::exchange(next_place_[expert], first);
    const int blocks = ceil_div(count, kMatmulBlockRows);
    for (int b = 0; b < blocks; ++b) {
      const Range part = even_part(count, blocks, b);
      blocks_.push_back({expert, {first + part.begin, first + part.end}});
    }
    first += count;
  }
  for (RoutedToken& token : routed) token.place = next_place_[token.expert]++;
}

}  // namespace oriel::cpu
