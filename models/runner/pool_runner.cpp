#include "models/runner/pool_runner.h"

#include "config/error.h"

namespace oriel {

PoolRunner::PoolRunner(Runner& steps, PoolCopier& copier) : steps_(steps), copier_(copier) {
  const PoolLayout& layout = copier.pools().front()->largest_layout();
  if (!layout.states.empty()) state_group_ = layout.state_group();
}

// Each slot of keys and values is written once, so a step can overwrite data only in a block that
// is being poisoned or mapped to a new page.
void PoolRunner::forward(const StepPlan& plan) {
  copier_.start();
  copier_.before_writing(plan.poisoned_blocks);
  copier_.before_writing(plan.mapped_blocks);
  if (state_group_ >= 0) protect_states(plan);
  steps_.forward(plan);
}

// A live state is overwritten in place. A page is saved whole, so it is enough to wait for one of
// its blocks.
void PoolRunner::protect_states(const StepPlan& plan) {
  for (const PageMapping& mapping : plan.mappings) {
    if (mapping.group != state_group_) continue;
    if (raw(mapping.page) >= std::ssize(state_blocks_)) state_blocks_.resize(raw(mapping.page) + 1);
    state_blocks_[raw(mapping.page)] = plan.mapped_blocks[mapping.first_block];
  }
  for (const Chunk& chunk : plan.chunks) {
    for (const PageId page : chunk.rows[state_group_]) {
      if (raw(page) >= std::ssize(state_blocks_)) continue;
      copier_.before_writing({&state_blocks_[raw(page)], 1});
    }
  }
}

void PoolRunner::resize(const PoolChange& change) {
  const bool grows = change.blocks > copier_.pools().front()->blocks();
  if (grows) resize_pools(change.blocks);
  copier_.move(change.moves);
  if (!change.remapping.mappings.empty()) {
    StepResult nothing;
    run(change.remapping, nothing);
  }
  if (!grows) resize_pools(change.blocks);
}

void PoolRunner::resize_pools(int blocks) {
  const int before = copier_.pools().front()->blocks();
  try {
    for (PoolMemory* const pool : copier_.pools()) pool->resize(blocks);
  } catch (const Error&) {
    for (PoolMemory* const pool : copier_.pools()) {
      if (pool->blocks() > before) pool->resize(before);
    }
    throw;
  }
}

}  // namespace oriel
