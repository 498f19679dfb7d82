#include "models/runner/pool_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "config/error.h"
#include "models/memory_plan.h"

namespace oriel {
namespace {

// Page tables are sized for the largest pool, so with tiny blocks this caps the pool's growth.
constexpr std::size_t kMostBlocksByGrowth = 1 << 22;

// Growth leaves this much of the device free, for what libraries and graphs allocate.
constexpr std::size_t kFreeAfterGrowth = 256U << 20;

std::size_t resident_bytes(std::byte* data, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages((bytes + page - 1) / page);
  if (mincore(data, bytes, pages.data()) != 0) return 0;
  const std::size_t resident = std::ranges::count_if(pages, [](int flags) { return flags & 1; });
  return std::min(bytes, resident * page);
}

}  // namespace

PoolMemory::PoolMemory(const Backend& backend, const PoolLayout& layout, PoolContents contents)
    : backend_(backend), layout_(layout), contents_(contents), blocks_(layout.cache.blocks) {
  const std::size_t fitting = backend.device->memory().total_bytes() / layout.block_bytes;
  const int most = std::max(blocks_, static_cast<int>(std::min(fitting, kMostBlocksByGrowth)));
  range_ = backend.device->memory().reserve(bytes_for(most));
  if (range_) {
    layout_.cache.blocks = most;
    range_->resize(bytes_for(blocks_));
  } else {
    fixed_ = backend.device->memory().allocate(bytes_for(blocks_));
  }
  fill_new_memory(0, bytes_for(blocks_));
}

std::byte* PoolMemory::address_of(BlockId block) const {
  expect(raw(block) > 0 && raw(block) <= blocks_, "a block that is copied is in the pool");
  return data() + raw(block) * layout_.block_bytes;
}

void PoolMemory::resize(int blocks) {
  expect(blocks > 0 && blocks <= layout_.cache.blocks, "a pool stays within its addresses");
  make_current();
  const std::size_t before = bytes_for(blocks_);
  const std::size_t after = bytes_for(blocks);
  if (range_ && after > before) {
    std::size_t free = backend_.device->memory().free_bytes();
    // Host memory that the pool has not touched yet still counts as free.
    if (!backend_.device->traits().is_gpu)
      free -= std::min(free, before - resident_bytes(data(), before));
    if (after - before + kFreeAfterGrowth > free) {
      throw Error("the cache needs " + readable_bytes(after - before) + " more, but only " +
                  readable_bytes(free - std::min(free, kFreeAfterGrowth)) + " can be spared");
    }
  }
  if (range_) range_->resize(after);
  fill_new_memory(before, after);
  blocks_ = blocks;
}

std::size_t PoolMemory::bytes_for(int blocks) const {
  return (static_cast<std::size_t>(blocks) + 1) * layout_.block_bytes;
}

void PoolMemory::fill_new_memory(std::size_t from, std::size_t to) {
  if (contents_ == PoolContents::kUntouched || to <= from) return;
  backend_.device->ops().fill(data() + from, to - from, kPoisonByte);
}

}  // namespace oriel
