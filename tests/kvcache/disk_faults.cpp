#include "tests/kvcache/disk_faults.h"

#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <thread>

namespace oriel::test {
namespace {

std::mutex fault_mutex;
DiskFault::Kind fault;
std::atomic<std::int64_t> bytes_read = 0;
thread_local int files_closed = 0;

DiskFault::Kind fault_once_it_moves() {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const std::lock_guard lock(fault_mutex);
    if (!fault.stalls) return fault;
  }
}

int fail_with(int error) {
  errno = error;
  return -1;
}

}  // namespace

DiskFault::DiskFault(const Kind& kind) {
  const std::lock_guard lock(fault_mutex);
  fault = kind;
}

DiskFault::~DiskFault() {
  const std::lock_guard lock(fault_mutex);
  fault = {};
}

std::int64_t bytes_read_so_far() { return bytes_read; }

int files_closed_by_this_thread() { return files_closed; }

extern "C" {

ssize_t __real_pread(int file, void* to, size_t bytes, off_t offset);
ssize_t __real_pwrite(int file, const void* from, size_t bytes, off_t offset);
int __real_fallocate(int file, int mode, off_t offset, off_t bytes);
int __real_close(int file);

ssize_t __wrap_pread(int file, void* to, size_t bytes, off_t offset) {
  const DiskFault::Kind kind = fault_once_it_moves();
  std::this_thread::sleep_for(kind.read_delay);
  bytes_read += static_cast<std::int64_t>(bytes);
  return kind.read_error != 0 ? fail_with(kind.read_error) : __real_pread(file, to, bytes, offset);
}

// A write that fails has written half.
ssize_t __wrap_pwrite(int file, const void* from, size_t bytes, off_t offset) {
  const int error = fault_once_it_moves().write_error;
  const ssize_t written = __real_pwrite(file, from, error != 0 ? bytes / 2 : bytes, offset);
  return error != 0 ? fail_with(error) : written;
}

int __wrap_fallocate(int file, int mode, off_t offset, off_t bytes) {
  const int error = fault_once_it_moves().allocation_error;
  return error != 0 ? fail_with(error) : __real_fallocate(file, mode, offset, bytes);
}

int __wrap_close(int file) {
  ++files_closed;
  return __real_close(file);
}

}  // extern "C"

}  // namespace oriel::test
