#include "tests/emulator/gpus.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace oriel::emulator {
namespace {

std::mutex runtime_mutex;
thread_local int nested_turns = 0;

}  // namespace

int gpu_count() {
  const char* const count = std::getenv("ORIEL_EMULATOR_CARDS");
  return count != nullptr ? std::clamp(std::atoi(count), 1, kMostGpus) : 1;
}

int& thread_gpu() {
  thread_local int gpu = 0;
  return gpu;
}

Turn::Turn() {
  if (nested_turns++ == 0) {
    runtime_mutex.lock();
    active_gpu = thread_gpu();
  }
  outer_gpu_ = active_gpu;
}

Turn::Turn(int gpu) : Turn() { active_gpu = gpu; }

Turn::~Turn() {
  active_gpu = outer_gpu_;
  if (--nested_turns == 0) runtime_mutex.unlock();
}

void Turn::pass() {
  const int gpu = active_gpu;
  runtime_mutex.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  runtime_mutex.lock();
  active_gpu = gpu;
}

}  // namespace oriel::emulator
