#include "runtime/device_watch.h"

#include <cstdio>
#include <cstdlib>
#include <string>

#include "compute/device_call.h"
#include "runtime/log/logging.h"

namespace oriel {
namespace {

// Time is counted in ticks, so that a process that was suspended does not blame its GPU.
constexpr std::chrono::milliseconds kWatchTick{100};

[[noreturn]] void exit_without_unwinding(const std::string& why) {
  log_last_words(why);
  std::fflush(nullptr);
  std::_Exit(1);
}

}  // namespace

DeviceWatch::DeviceWatch(std::chrono::seconds limit)
    : limit_(limit), thread_([this] { watch(); }) {}

DeviceWatch::~DeviceWatch() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void DeviceWatch::watch() {
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, kWatchTick, [this] { return stopping_; })) {
    if (DeviceCall::tick() * kWatchTick <= limit_) continue;
    const std::string why = "the GPU has not answered for " + std::to_string(limit_.count()) +
                            " s; check nvidia-smi and dmesg, or raise --device-timeout";
    if (engine_ == nullptr) exit_without_unwinding(why);
    engine_->fail(why);
  }
}

void DeviceWatch::set_engine(Engine* engine) {
  const std::lock_guard lock(mutex_);
  engine_ = engine;
}

void DeviceWatch::while_serving(Engine& engine, const std::function<void()>& serve) {
  set_engine(&engine);
  try {
    serve();
  } catch (const std::exception& error) {
    set_engine(nullptr);
    if (engine.failure()) exit_without_unwinding(error.what());
    throw;
  }
  set_engine(nullptr);
}

}  // namespace oriel
