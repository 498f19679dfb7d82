// A device's memory: plain buffers, ranges that grow and shrink in place for the cache's pool, and
// copies that run beside the device's work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "compute/tensor.h"

namespace oriel {

// Device memory, aligned to 256 bytes and freed with its owner. It must not outlive its device.
class Buffer {
 public:
  Buffer() = default;
  Buffer(void* data, std::size_t bytes, std::function<void(void*)> release)
      : data_(data, std::move(release)), bytes_(bytes) {}

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_.get()); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  template <typename T>
  [[nodiscard]] DeviceSpan<T> as() const {
    return {static_cast<T*>(data_.get()), bytes_ / sizeof(T)};
  }

 private:
  std::unique_ptr<void, std::function<void(void*)>> data_;
  std::size_t bytes_ = 0;
};

// A fixed range of virtual addresses, of which only a prefix is backed by memory.
class AddressRange {
 public:
  virtual ~AddressRange() = default;

  [[nodiscard]] virtual std::byte* data() const = 0;
  // Keeps the contents that remain, and waits for the device's work before any memory goes. Throws
  // Error, having changed nothing, if there is not enough.
  virtual void resize(std::size_t bytes) = 0;
};

enum class CopyDirection { kToHost, kToDevice, kWithinDevice };

struct ByteCopy {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::size_t bytes = 0;
};

// Batches of copies, which are numbered from 1 and run in that order.
class CopyQueue {
 public:
  virtual ~CopyQueue() = default;

  // The batch runs after the work already queued on the device. Its own copies run in any order.
  virtual void start(std::span<const ByteCopy> batch) = 0;
  // How many batches have finished. It does not wait.
  [[nodiscard]] virtual std::uint64_t finished() = 0;
  // Makes the device's work from now on wait for a batch that has been started.
  virtual void hold_device_for(std::uint64_t batch) = 0;
  virtual void wait() = 0;
};

class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  [[nodiscard]] virtual std::size_t total_bytes() const = 0;
  [[nodiscard]] virtual std::size_t free_bytes() const = 0;
  // The contents are undefined. Throws Error.
  [[nodiscard]] virtual Buffer allocate(std::size_t bytes) = 0;
  // Reserves addresses, with no memory behind them. Returns null if the system cannot.
  [[nodiscard]] virtual std::unique_ptr<AddressRange> reserve(std::size_t bytes) = 0;
  // Allocates pinned host memory, which a CopyQueue can reach. Throws Error.
  [[nodiscard]] virtual Buffer pin(std::size_t bytes) = 0;
  [[nodiscard]] virtual std::unique_ptr<CopyQueue> make_queue(CopyDirection direction) = 0;
};

}  // namespace oriel
