// Counts the work that constraints do on this thread, and can break it off. A step of work takes
// some nanoseconds. Counting steps and not time lets a test replay any run.
#pragma once

#include <cstdint>
#include <limits>

namespace oriel {

class MaskMeter {
 public:
  static constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();

  // `spend` throws this. A constraint that it passes through must be left as it was, so that the
  // same call later gives the same masks.
  struct Exhausted {};

  // It measures until it is destroyed.
  explicit MaskMeter(std::int64_t limit = kNoLimit) : limit_(limit), outer_(current_) {
    current_ = this;
  }
  MaskMeter(const MaskMeter&) = delete;
  MaskMeter& operator=(const MaskMeter&) = delete;
  ~MaskMeter() { current_ = outer_; }

  [[nodiscard]] std::int64_t spent() const { return spent_; }

  // Constraints call this as they work. It does nothing on a thread that has no meter.
  static void spend(std::int64_t steps) {
    if (current_ == nullptr) return;
    current_->spent_ += steps;
    if (current_->spent_ > current_->limit_) throw Exhausted();
  }

 private:
  static inline thread_local constinit MaskMeter* current_ = nullptr;

  std::int64_t limit_;
  std::int64_t spent_ = 0;
  MaskMeter* outer_;
};

}  // namespace oriel
