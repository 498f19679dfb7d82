// The cache's memory as pages: which blocks each page is made of, and copies between pages. A page
// that was never mapped, the null page among them, is made of the null block.
#pragma once

#include <vector>

#include "attention/cpu/slab.h"
#include "attention/pool_layout.h"
#include "compute/device.h"

namespace oriel::cpu {

class PageStore {
 public:
  PageStore(PoolLayout layout, std::byte* pool);

  // Applies the plan's mappings, then its copies, except those of the state group.
  void apply(const StepPlan& plan);

  [[nodiscard]] const PoolLayout& layout() const { return layout_; }
  [[nodiscard]] LayerSlabs slabs(const LayerPlace& layer) const;

 private:
  [[nodiscard]] bool is_page(PageId page) const;
  void copy(const PageCopy& copy);

  PoolLayout layout_;
  std::byte* pool_;
  std::vector<Buffer> blocks_;  // For each group, [page][blocks_per_page].
};

}  // namespace oriel::cpu
