#include "compute/cpu/runtime/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>
#include <system_error>

#include "compute/cpu/runtime/memory.h"
#include "compute/cpu/runtime/resources.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

// A range grows and shrinks by whole huge pages, so that none is ever split.
constexpr std::size_t kRangeUnit = kHugePage;

constexpr std::size_t in_whole_units(std::size_t bytes) {
  return (bytes + kRangeUnit - 1) / kRangeUnit * kRangeUnit;
}

class HostRange final : public AddressRange {
 public:
  HostRange(void* mapping, std::size_t bytes) : mapping_(mapping), mapping_bytes_(bytes) {
    data_ = static_cast<std::byte*>(std::align(kRangeUnit, bytes - kRangeUnit, mapping, bytes));
    madvise(mapping_, mapping_bytes_, MADV_HUGEPAGE);  // Harmless if the kernel has none.
  }
  HostRange(const HostRange&) = delete;
  HostRange& operator=(const HostRange&) = delete;
  ~HostRange() override { munmap(mapping_, mapping_bytes_); }

  [[nodiscard]] std::byte* data() const override { return data_; }

  void resize(std::size_t bytes) override {
    bytes = in_whole_units(bytes);
    expect(bytes + kRangeUnit <= mapping_bytes_, "a range stays within its addresses");
    if (bytes < usable_) {
      madvise(data_ + bytes, usable_ - bytes, MADV_DONTNEED);
      mprotect(data_ + bytes, usable_ - bytes, PROT_NONE);
    } else if (mprotect(data_ + usable_, bytes - usable_, PROT_READ | PROT_WRITE) != 0) {
      throw Error("cannot reserve " + std::to_string(bytes >> 20) +
                  " MiB of memory: " + std::generic_category().message(errno));
    }
    usable_ = bytes;
  }

 private:
  void* mapping_;
  std::size_t mapping_bytes_;
  std::byte* data_ = nullptr;
  std::size_t usable_ = 0;
};

class ImmediateCopies final : public CopyQueue {
 public:
  void start(std::span<const ByteCopy> batch) override {
    for (const ByteCopy& copy : batch) std::memcpy(copy.to, copy.from, copy.bytes);
    ++batches_;
  }
  [[nodiscard]] std::uint64_t finished() override { return batches_; }
  void hold_device_for(std::uint64_t /*batch*/) override {}
  void wait() override {}

 private:
  std::uint64_t batches_ = 0;
};

class HostMemory final : public DeviceMemory {
 public:
  [[nodiscard]] std::size_t total_bytes() const override {
    // The pool reserves this many addresses to grow into, and must leave some for the rest.
    return std::min<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                                 mappable_memory() / 8);
  }

  [[nodiscard]] std::size_t free_bytes() const override { return available_memory(); }
  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return allocate_host(bytes); }

  [[nodiscard]] std::unique_ptr<AddressRange> reserve(std::size_t bytes) override {
    bytes = in_whole_units(bytes) + kRangeUnit;
    void* const mapping =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return mapping == MAP_FAILED ? nullptr : std::make_unique<HostRange>(mapping, bytes);
  }

  [[nodiscard]] Buffer pin(std::size_t bytes) override { return allocate_host(bytes); }

  [[nodiscard]] std::unique_ptr<CopyQueue> make_queue(CopyDirection /*direction*/) override {
    return std::make_unique<ImmediateCopies>();
  }
};

}  // namespace

std::unique_ptr<DeviceMemory> make_host_memory() { return std::make_unique<HostMemory>(); }

}  // namespace oriel::cpu
