// Carries rows to the sampling kernels in one upload, and a step's tokens back in one download.
// Logits never leave the GPU, and only collect_step waits.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "compute/cuda/runtime/event.h"
#include "compute/cuda/sampling/sample_kernel.h"
#include "compute/cuda/sampling/token_counts.h"

namespace oriel::cuda {

class Sampler {
 public:
  // A step has up to `max_results` rows, and a call up to `max_rows`.
  Sampler(Stream& stream, int max_results, int max_rows, int vocabulary);

  // These four implement the Sampling and WorkQueue methods of the same names.
  void take_awaited(DeviceSpan<std::int32_t> tokens);
  void sample(Tensor logits, std::span<const SampleRow> rows, std::span<ScoredToken> out);
  void end_step();
  void collect_step();

 private:
  // The GPU writes one of these while the host may still be reading the other.
  struct Step {
    Buffer pinned;
    Event downloaded;
    std::vector<std::span<ScoredToken>> outs;
    std::size_t results = 0;
  };

  // Starts as many of `rows` as fit one upload, and returns how many.
  int start(Tensor logits, std::span<const SampleRow> rows, ScoredToken* results);
  SampleTask task_for(const SampleRow& row, int vocabulary);
  template <typename T>
  DeviceSpan<const T> stage(std::span<const T> values);

  Stream& stream_;
  int max_rows_;
  int vocabulary_;
  TokenCounts counters_;
  std::vector<SampleTask> tasks_;
  std::vector<std::byte> staged_;
  Buffer gpu_staged_;
  Buffer scratch_;
  Buffer gpu_results_;
  std::array<Step, 2> steps_;
  std::uint64_t ended_ = 0;
  std::uint64_t collected_ = 0;
};

}  // namespace oriel::cuda
