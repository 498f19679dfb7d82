// Marks a thread as being inside calls that a hung GPU could block for ever. They cannot be
// interrupted, so a watchdog thread tracks their age and ends the process.
#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

namespace oriel {

class DeviceCall {
 public:
  DeviceCall() {
    const std::lock_guard lock(mutex_);
    open_.push_back(this);
  }
  DeviceCall(const DeviceCall&) = delete;
  DeviceCall& operator=(const DeviceCall&) = delete;
  ~DeviceCall() {
    const std::lock_guard lock(mutex_);
    std::erase(open_, this);
  }

  // Adds one to the age of every open call, and returns the greatest.
  static int tick() {
    const std::lock_guard lock(mutex_);
    int oldest = 0;
    for (const DeviceCall* call : open_) oldest = std::max(oldest, ++call->age_);
    return oldest;
  }

 private:
  static inline std::mutex mutex_;
  static inline std::vector<const DeviceCall*> open_;
  mutable int age_ = 0;
};

}  // namespace oriel
