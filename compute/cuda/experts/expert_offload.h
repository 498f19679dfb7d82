// Keeps experts in pinned host memory, and copies those that a layer needs to slots on the GPU.
// Copies have their own stream. A wave is computed after its copies, and a slot is overwritten
// after the last wave that reads it.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "compute/cuda/experts/expert_cache.h"
#include "compute/cuda/experts/routing_kernels.h"
#include "compute/cuda/runtime/stream.h"
#include "compute/experts.h"

namespace oriel::cuda {

class ExpertOffload {
 public:
  ExpertOffload(Stream& compute, const ExpertsOptions& options, std::size_t expert_bytes);

  [[nodiscard]] const std::byte* slots() const { return slots_.data(); }

  // `pack` queues the writing of one expert to GPU memory. All layers must load before any run().
  void load_layer(const std::function<void(int expert, std::byte* to)>& pack);

  // Waits for `routing`, and replaces its groups with ones that index slots instead of experts. It
  // then calls `compute` to queue the work on each wave's groups.
  void run(int layer, const Routing& routing,
           const std::function<void(const PairGroup* groups, int count)>& compute);

 private:
  // Returns where each wave's groups start, and then where the last one's end.
  std::vector<int> upload_groups(const Routing& routing, std::span<const std::int32_t> counts,
                                 std::span<const ExpertWave> waves);
  void copy_wave(int layer, const ExpertWave& wave);

  Stream& compute_;
  int experts_;
  std::size_t expert_bytes_;
  Buffer slots_;
  ExpertCache cache_;
  bool has_run_ = false;
  std::vector<Buffer> pinned_;   // By layer.
  std::vector<Event> computed_;  // By wave.
  Event copied_;
  Stream copies_;  // This is declared last, so that it drains before the buffers are freed.
};

}  // namespace oriel::cuda
