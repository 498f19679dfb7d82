#include "compute/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <string>
#include <system_error>

#include "config/error.h"

namespace oriel::cpu {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kWeightSlab = std::size_t{1} << 30;

// Smaller buffers come from the heap, which spares each a mapping and a huge page.
constexpr std::size_t kSmallestMapping = std::size_t{256} << 10;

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

std::shared_ptr<std::byte> WeightArena::take(std::size_t bytes) {
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  std::shared_ptr<Buffer> slab = slab_.lock();
  if (!slab || used_ + bytes > slab->bytes()) {
    slab = std::make_shared<Buffer>(map_pages(std::max(bytes, kWeightSlab), MADV_HUGEPAGE));
    slab_ = slab;
    used_ = 0;
  }
  std::byte* const piece = slab->data() + used_;
  used_ += bytes;
  return {slab, piece};
}

}  // namespace oriel::cpu
