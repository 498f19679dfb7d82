// Keeps a CUDA graph of the forward pass for each of a few batch sizes, to which decode steps are
// padded. The first step of each size runs eagerly, and the graph is captured while it runs.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "compute/collectives.h"
#include "compute/device.h"
#include "step/plan.h"

namespace oriel {

class DecodeGraphs {
 public:
  // With no queue, or `max_rows` at 0, there are none. `collectives` is null on a lone device.
  DecodeGraphs(WorkQueue* queue, Collectives* collectives, int max_rows)
      : queue_(queue), collectives_(collectives), max_rows_(queue != nullptr ? max_rows : 0) {}

  // Returns the batch size of the graph that serves this plan, or 0 if none does.
  [[nodiscard]] int padded_rows(const StepPlan& plan) const;

  // Runs `pass` or replays its graph. Its launches must depend on nothing but `padded_rows`.
  void run(int padded_rows, const std::function<void()>& pass);

  // Estimates the driver's memory for all the graphs, for a model of this many blocks.
  static std::uint64_t planned_bytes(int max_rows, int blocks);

 private:
  WorkQueue* queue_;
  Collectives* collectives_;
  int max_rows_;
  std::map<int, std::unique_ptr<Graph>> graphs_;  // Null if there was no memory for it.
};

}  // namespace oriel
