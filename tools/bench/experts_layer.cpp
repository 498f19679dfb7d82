// Times layers of random MXFP4 experts in gpt-oss-20b's shape, for tuning their kernels in seconds.
// It uses the server's instruction set and threads.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "compute/cpu/experts/cpu_experts.h"
#include "compute/cpu/runtime/resources.h"
#include "weights/formats/mxfp4.h"

namespace oriel::cpu {
namespace {

constexpr ExpertsShape kLayerShape{.experts = 32,
                                   .per_token = 4,
                                   .hidden = 2880,
                                   .inner = 2880,
                                   .gate_up = kMxfp4Weights,
                                   .down = kMxfp4Weights};
constexpr std::size_t kDownWeights = std::size_t{kLayerShape.hidden} * kLayerShape.inner;
constexpr double kSecondsEach = 0.7;
constexpr int kFewestPasses = 3;

// Every expert is loaded from the same bytes, into memory of its own.
void load_random_layer(Experts& experts, std::mt19937& random) {
  std::vector<std::byte> blocks(kDownWeights);
  std::ranges::generate(blocks, [&] { return static_cast<std::byte>(random()); });
  const std::vector<std::byte> scales(2 * kDownWeights / kMxfp4Run, std::byte{120});
  const auto matrix = [&](int outputs, int inputs) {
    return ExpertMatrix{{mxfp4_tensor(blocks.data(), scales.data(), outputs, inputs)}};
  };
  const ExpertWeights expert{matrix(2 * kLayerShape.inner, kLayerShape.hidden),
                             matrix(kLayerShape.hidden, kLayerShape.inner)};
  experts.load_layer({.shape = kLayerShape,
                      .experts = std::vector(kLayerShape.experts, expert),
                      .interleaved = true,
                      .swiglu_limit = 7});
}

// Visits go round the experts in turn, so that none is in a cache when it is next needed. Returns
// the number of experts visited.
int route_in_turn(int rows, int& next, std::vector<float>& logits) {
  std::ranges::fill(logits, 0.0F);
  for (int visit = 0; visit < rows * kLayerShape.per_token; ++visit) {
    logits[visit / kLayerShape.per_token * kLayerShape.experts + next] = 1;
    next = (next + 1) % kLayerShape.experts;
  }
  return std::min(rows * kLayerShape.per_token, kLayerShape.experts);
}

void time_rows(Experts& experts, int rows, std::mt19937& random) {
  std::vector<float> in(static_cast<std::size_t>(rows) * kLayerShape.hidden);
  std::ranges::generate(in, [&] { return std::normal_distribution<float>()(random); });
  std::vector<float> out(in.size());
  std::vector<float> logits(static_cast<std::size_t>(rows) * kLayerShape.experts);
  const auto tensor = [&](std::vector<float>& values) {
    const int cols = static_cast<int>(values.size() / rows);
    return Tensor{values.data(), DType::kF32, rows, cols, cols};
  };
  std::vector<double> seconds;
  int next = 0;
  int visited = 0;
  for (double spent = 0; spent < kSecondsEach || seconds.size() < kFewestPasses;) {
    visited = route_in_turn(rows, next, logits);
    const auto start = std::chrono::steady_clock::now();
    experts.apply(0, tensor(in), tensor(logits), tensor(out));
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    spent += seconds.emplace_back(time.count());
  }
  std::ranges::sort(seconds);
  const double gigabytes = 3e-9 * kDownWeights * visited * 17 / kMxfp4Run;
  const double gigaflops = 6e-9 * kDownWeights * rows * kLayerShape.per_token;
  const double median = seconds[seconds.size() / 2];
  std::printf("%5d rows: best %5.1f GB/s, %4.0f GFLOP/s; median %5.1f GB/s, %4.0f GFLOP/s\n", rows,
              gigabytes / seconds[0], gigaflops / seconds[0], gigabytes / median,
              gigaflops / median);
}

}  // namespace
}  // namespace oriel::cpu

int main(int argc, char** argv) try {
  using namespace oriel::cpu;
  std::vector<int> row_counts{1, 16, 64, 512};
  if (argc > 1) row_counts.clear();
  for (int i = 1; i < argc; ++i) row_counts.push_back(std::clamp(std::stoi(argv[i]), 1, 8192));
  const auto experts = make_experts(default_isa(), std::make_shared<ThreadPool>(usable_threads()),
                                    {kLayerShape, 1, std::ranges::max(row_counts)});
  std::mt19937 random(1);
  load_random_layer(*experts, random);
  for (const int rows : row_counts) time_rows(*experts, rows, random);
} catch (const std::exception& error) {
  std::fprintf(stderr, "experts_layer [ROWS...]: %s\n", error.what());
  return 1;
}
