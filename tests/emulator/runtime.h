// The emulated runtime's inner interface. Work on a stream runs as late as it may, when the host
// waits for it, so a host that reads a result or reuses pinned memory too early gets wrong values.
//
// What is declared here is for the holder of a Turn, and concerns that turn's GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <span>

#include "tests/emulator/calls.h"
#include "tests/emulator/gpus.h"

namespace oriel::emulator {

inline constexpr int kMostThreads = 1024;

// A kernel's fault. As on a GPU, every later call reports it, until cudaDeviceReset.
void fault(cudaError_t status, const char* reason);
cudaError_t first_fault();

// Returns `status`, and keeps `reason` for cudaGetErrorString.
cudaError_t refuse(cudaError_t status, const char* reason);

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work, Call call = Call::kLaunch,
                    std::size_t bytes = 0);
// The stream's later work waits until `released` holds, which other GPUs' work may bring about.
void hold_until(cudaStream_t stream, std::function<bool()> released);
// Changes nothing, unless a test has injected a fault in early starts.
void start_last_launch_early(cudaStream_t stream);
bool is_capturing(cudaStream_t stream);
// Refuses while this thread is capturing a stream, and spoils that capture.
cudaError_t forbid_during_capture();
// Those of every GPU, as where GPUs reach each other's memory.
cudaError_t finish_all_streams();

// Arguments are searched for host pointers, so their padding must hold no stale ones.
template <typename T>
std::span<const std::byte> bytes_of_argument(T& value) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(&value, 1));
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&value);
#else
  if (bytes.size() > sizeof(void*)) return {};
#endif
  return alignof(T) < alignof(void*) ? bytes.first(0) : bytes;
}

// Checks a launch's sizes against the GPU's limits, and queues `grid`, which runs all of it.
cudaError_t launch_grid(const cudaLaunchConfig_t& config, const void* kernel,
                        std::function<void()> grid);
// The same for a kernel that was compiled for the host. `thread` is the work of one thread.
cudaError_t launch_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                          std::initializer_list<std::span<const std::byte>> arguments,
                          std::function<void()> thread);

}  // namespace oriel::emulator
