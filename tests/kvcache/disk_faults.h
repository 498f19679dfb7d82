// Makes the disk misbehave for as long as one of these lives. The linker sends the tiers' reads,
// writes, allocations and closes through it.
#pragma once

#include <chrono>
#include <cstdint>

namespace oriel::test {

class DiskFault {
 public:
  struct Kind {
    int read_error = 0;  // An errno.
    int write_error = 0;
    int allocation_error = 0;
    bool stalls = false;  // No read or write returns.
    std::chrono::milliseconds read_delay{};
  };

  explicit DiskFault(const Kind& kind);
  DiskFault(const DiskFault&) = delete;
  DiskFault& operator=(const DiskFault&) = delete;
  ~DiskFault();
};

std::int64_t bytes_read_so_far();
int files_closed_by_this_thread();

}  // namespace oriel::test
