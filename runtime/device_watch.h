// Ends the process if a GPU stays silent for too long. The thread that waits for it cannot be
// freed, so nothing is unwound: every destructor would wait too.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "scheduler/engine.h"

namespace oriel {

class DeviceWatch {
 public:
  explicit DeviceWatch(std::chrono::seconds limit);
  ~DeviceWatch();

  // While `serve` runs, silence fails the engine instead, so that clients are answered first. If
  // the engine has failed for any reason, this does not return.
  void while_serving(Engine& engine, const std::function<void()>& serve);

 private:
  void watch();
  void set_engine(Engine* engine);

  std::chrono::seconds limit_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  Engine* engine_ = nullptr;
  std::thread thread_;
};

}  // namespace oriel
