#include "compute/cuda/collectives/barrier.h"

#include <thread>
#include <utility>

#include "config/error.h"

namespace oriel::cuda {
namespace {

// The other ranks are usually microseconds behind, which is less than a sleep and a wake-up take.
constexpr int kYieldsBeforeSleep = 100;

}  // namespace

bool Barrier::arrive_and_wait(bool vote) {
  std::unique_lock lock(mutex_);
  const std::uint64_t round = round_;
  ayes_ += vote ? 1 : 0;
  if (++present_ == size_) {
    carried_ = std::exchange(ayes_, 0) == std::exchange(present_, 0);
    ++round_;
    ended_.notify_all();
  } else {
    lock.unlock();
    for (int i = 0; i < kYieldsBeforeSleep && round_ == round; ++i) std::this_thread::yield();
    lock.lock();
    ended_.wait(lock, [&] { return round_ != round || closed_; });
  }
  if (closed_) throw Error("another GPU has failed");
  return carried_;
}

void Barrier::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  ended_.notify_all();
}

}  // namespace oriel::cuda
