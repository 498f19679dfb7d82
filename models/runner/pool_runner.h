// Wraps a model's runner to manage its pools' memory. It keeps steps from overwriting blocks that
// are still being copied out, and it resizes the pools.
#pragma once

#include <vector>

#include "models/runner/pool_copier.h"
#include "step/runner.h"

namespace oriel {

class PoolRunner final : public Runner {
 public:
  // `steps` runs on the copier's pools, and has queued all of a step's writes to them on their
  // devices by the time its `forward` returns. Both must outlive this.
  PoolRunner(Runner& steps, PoolCopier& copier);

  [[nodiscard]] bool overlaps() const override { return steps_.overlaps(); }
  void forward(const StepPlan& plan) override;
  void sample(const StepPlan& plan) override { steps_.sample(plan); }
  void collect(StepResult& result) override { steps_.collect(result); }
  void resize(const PoolChange& change) override;

 private:
  void protect_states(const StepPlan& plan);
  void resize_pools(int blocks);

  Runner& steps_;
  PoolCopier& copier_;
  int state_group_ = -1;
  std::vector<BlockId> state_blocks_;  // By state page: one of its blocks.
};

}  // namespace oriel
