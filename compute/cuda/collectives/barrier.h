// A barrier for the ranks' host threads that also takes a vote. Closing it releases every waiter.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace oriel::cuda {

class Barrier {
 public:
  explicit Barrier(int size) : size_(size) {}

  // Waits for every rank, and returns whether all voted true. Throws Error once closed.
  bool arrive_and_wait(bool vote = true);
  void close();

 private:
  const int size_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::atomic<std::uint64_t> round_ = 0;
  int present_ = 0;
  int ayes_ = 0;
  bool carried_ = false;
  bool closed_ = false;
};

}  // namespace oriel::cuda
