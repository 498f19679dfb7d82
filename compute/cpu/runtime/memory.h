// Host memory that becomes resident only as it is touched, in the page size that suits its use.
#pragma once

#include <cstddef>
#include <memory>

#include "compute/device_memory.h"

namespace oriel::cpu {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Uses huge pages for a large buffer if the system offers them, so the buffer should be filled from
// its start and not sparsely. Throws Error if the system refuses.
Buffer allocate_host(std::size_t bytes);

// Uses small pages, which read as zero until they are written.
Buffer allocate_zeroed(std::size_t bytes);

// Bytes that can still be mapped under `ulimit -v` and `ulimit -d`. It is huge if neither is set.
std::size_t mappable_memory();

// Has malloc give large blocks back at once and, under either limit, set no memory aside for each
// thread. It must be called before any thread starts.
void fit_heap_to_limits();

// Lays weights end to end, so that matrices smaller than a huge page share one. Its memory is
// zeroed, and a region of it is returned to the system when the last piece of that region goes.
class WeightArena {
 public:
  // Whether any thread may read any part of a piece, or each reads its own share at every step.
  // That decides the NUMA node of each part.
  enum class Readers { kAny, kByShare };

  explicit WeightArena(Readers readers = Readers::kAny) : readers_(readers) {}

  // A thread has a share of each half of a gated matrix.
  [[nodiscard]] std::shared_ptr<std::byte> take(std::size_t bytes, bool gated = false);

 private:
  Readers readers_;
  std::weak_ptr<Buffer> region_;
  std::size_t used_ = 0;   // The bytes taken from that region.
  std::size_t taken_ = 0;  // The bytes taken from all regions.
};

// An array of T for each thread of a pool, none sharing a cache line with another.
template <typename T>
class PerThread {
 public:
  PerThread() = default;
  PerThread(int threads, std::size_t count)
      : stride_((count * sizeof(T) + 255) / 256 * 256), memory_(allocate_host(threads * stride_)) {}

  [[nodiscard]] T* of(int thread) const {
    return reinterpret_cast<T*>(memory_.data() + thread * stride_);
  }

 private:
  std::size_t stride_ = 0;
  Buffer memory_;
};

}  // namespace oriel::cpu
