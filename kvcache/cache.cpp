#include "kvcache/cache.h"

#include <utility>

namespace oriel {

Cache::Cache(CacheShape shape, CacheType type, bool poison)
    : type_(type), pool_(std::move(shape), poison), tree_(pool_) {}

bool Cache::evict(std::int64_t blocks) {
  const auto groups = static_cast<int>(shape().groups.size());
  for (int g = 0; g < groups; ++g) evicted_pages_[g] += pool_.usage(g).live;
  while (pool_.free_blocks() < blocks && tree_.evict()) {
  }
  for (int g = 0; g < groups; ++g) evicted_pages_[g] -= pool_.usage(g).live;
  return pool_.free_blocks() >= blocks;
}

void Cache::flush() {
  tree_.clear();
  ++flushes_;
}

}  // namespace oriel
