#include "compute/cpu/runtime/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <new>
#include <string>
#include <system_error>

#include "compute/cpu/runtime/numa.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kSmallestRegion = std::size_t{16} << 20;
constexpr std::size_t kLargestRegion = std::size_t{1} << 30;

// Smaller buffers come from the heap, which spares each a mapping and a huge page.
constexpr std::size_t kSmallestMapping = std::size_t{256} << 10;

constexpr std::size_t kNoLimit = INT64_MAX;

std::size_t limit_on(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? std::min<rlim_t>(limit.rlim_cur, kNoLimit) : kNoLimit;
}

Buffer map_pages(std::size_t bytes, int advice) {
  std::size_t space = (bytes + kHugePage - 1) / kHugePage * kHugePage + kHugePage;
  const std::size_t mapped = space;
  void* const base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) {
    throw Error("cannot reserve " + std::to_string(bytes >> 20) +
                " MiB of memory: " + std::generic_category().message(errno));
  }
  madvise(base, mapped, advice);  // Fails harmlessly on a kernel with no huge pages.
  void* data = base;
  std::align(kHugePage, bytes, data, space);
  return {data, bytes, [base, mapped](void* /*data*/) { munmap(base, mapped); }};
}

}  // namespace

Buffer allocate_host(std::size_t bytes) {
  if (bytes > SIZE_MAX / 2) throw Error("cannot reserve " + std::to_string(bytes) + " bytes");
  if (bytes >= kSmallestMapping) return map_pages(bytes, MADV_HUGEPAGE);
  return {::operator new(bytes, std::align_val_t{kAlignment}), bytes,
          [](void* data) { ::operator delete(data, std::align_val_t{kAlignment}); }};
}

Buffer allocate_zeroed(std::size_t bytes) { return map_pages(bytes, MADV_NOHUGEPAGE); }

std::size_t mappable_memory() {
  std::size_t mapped = 0;
  std::size_t data = 0;
  std::size_t other = 0;
  std::ifstream("/proc/self/statm") >> mapped >> other >> other >> other >> other >> data;
  const auto left = [](std::size_t limit, std::size_t pages) {
    return limit - std::min<std::size_t>(limit, pages * sysconf(_SC_PAGESIZE));
  };
  return std::min(left(limit_on(RLIMIT_AS), mapped), left(limit_on(RLIMIT_DATA), data));
}

void fit_heap_to_limits() {
#ifdef __GLIBC__
  // Left alone, these two grow until each thread's arena keeps the largest request that it has had.
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  // Each further arena takes 64 MiB of addresses.
  if (std::min(limit_on(RLIMIT_AS), limit_on(RLIMIT_DATA)) < kNoLimit) mallopt(M_ARENA_MAX, 1);
#endif
}

std::shared_ptr<std::byte> WeightArena::take(std::size_t bytes, bool gated) {
  const NumaNodes* const nodes = NumaNodes::in_use();
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  std::shared_ptr<Buffer> region = region_.lock();
  if (!region || used_ + bytes > region->bytes()) {
    // Regions grow with the model, so that a small one fits under a limit on the address space.
    const std::size_t size = std::clamp(taken_ / 4, kSmallestRegion, kLargestRegion);
    region = std::make_shared<Buffer>(map_pages(std::max(bytes, size), MADV_HUGEPAGE));
    if (nodes != nullptr) nodes->interleave({region->data(), region->bytes()});
    region_ = region;
    used_ = 0;
  }
  std::byte* const piece = region->data() + used_;
  if (nodes != nullptr && readers_ == Readers::kByShare) {
    const std::size_t part = gated ? bytes / 2 : bytes;
    for (std::size_t first = 0; first < bytes; first += part) nodes->divide({piece + first, part});
  }
  used_ += bytes;
  taken_ += bytes;
  return {region, piece};
}

}  // namespace oriel::cpu
