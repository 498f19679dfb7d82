#include "attention/cpu/pool_residence.h"

#include <sys/mman.h>

#include <algorithm>

#include "compute/cpu/runtime/memory.h"

namespace oriel::cpu {
namespace {

constexpr std::size_t kMostHeadroom = std::size_t{128} << 20;

}  // namespace

std::size_t PoolResidence::headroom_for(const PoolLayout& layout, int tokens) {
  std::size_t bytes = 0;
  for (const Group& group : layout.cache.groups) {
    const int pages =
        group.kind == GroupKind::kState ? 1 : ceil_div(tokens, layout.cache.page_size);
    bytes += layout.block_bytes * group.blocks_per_page * pages;
  }
  return std::min({bytes, kMostHeadroom, layout.pool_bytes()});
}

PoolResidence::PoolResidence(ThreadPool& threads, const PoolLayout& layout, std::byte* pool,
                             int tokens)
    : threads_(threads),
      pool_(pool, layout.pool_bytes()),
      block_bytes_(layout.block_bytes),
      headroom_(headroom_for(layout, tokens)) {
  extend_to(headroom_);
}

void PoolResidence::prepare_for(std::span<const BlockId> blocks) {
  if (blocks.empty()) return;
  const std::size_t end = (raw(std::ranges::max(blocks)) + std::size_t{1}) * block_bytes_;
  if (end <= used_) return;
  threads_.set_idle_chore({});  // The chore reads both sizes, so it must end before they change.
  used_ = std::min(end, pool_.size());
  extend_to(used_);
  threads_.set_idle_chore([this] {
    if (resident_ >= std::min(used_ + headroom_, pool_.size())) return false;
    populate_piece(resident_);
    resident_ += kHugePage;
    return true;
  });
}

void PoolResidence::extend_to(std::size_t bytes) {
  if (bytes <= resident_) return;
  const std::size_t pieces = (bytes - resident_ + kHugePage - 1) / kHugePage;
  threads_.run(static_cast<int>(pieces),
               [&](int piece, int /*thread*/) { populate_piece(resident_ + piece * kHugePage); });
  resident_ += pieces * kHugePage;
}

// This changes no byte. If it fails, as before Linux 5.14, the pages come when they are touched.
void PoolResidence::populate_piece(std::size_t first) const {
  madvise(&pool_[first], std::min(kHugePage, pool_.size() - first), MADV_POPULATE_WRITE);
}

}  // namespace oriel::cpu
