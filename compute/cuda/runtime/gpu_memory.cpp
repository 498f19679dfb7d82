#include "compute/cuda/runtime/gpu_memory.h"

#include <chrono>
#include <deque>
#include <vector>

#include "compute/cuda/runtime/copy_kernel.h"
#include "compute/cuda/runtime/gpu.h"
#include "compute/cuda/runtime/gpu_range.h"
#include "compute/cuda/runtime/status.h"
#include "compute/device_call.h"

namespace oriel::cuda {
namespace {

// Below this size a cudaMemcpyAsync call takes longer than its copy, so a kernel batches them.
constexpr std::size_t kSmallestEngineCopy = 256 << 10;

// After this long the host blocks on a batch, since the watchdog sees a hung GPU only in a wait.
constexpr std::chrono::seconds kOverdueCopy{5};

constexpr std::size_t kNoUploads = 4096;  // A copy stream needs little staging.

cudaMemcpyKind kind_of(CopyDirection direction) {
  if (direction == CopyDirection::kToHost) return cudaMemcpyDeviceToHost;
  return direction == CopyDirection::kToDevice ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToDevice;
}

class StreamCopies final : public CopyQueue {
 public:
  StreamCopies(Stream& compute, CopyDirection direction)
      : compute_(compute), kind_(kind_of(direction)) {}

  void start(std::span<const ByteCopy> batch) override {
    const DeviceCall call;  // A full queue blocks, and so may the loading of the kernel.
    // A stream waits for an event as it was last recorded, so one event serves every batch.
    computed_.record(compute_.handle());
    computed_.hold_back(copies_.handle());
    small_.clear();
    for (const ByteCopy& copy : batch) {
      if (copy.bytes < kSmallestEngineCopy && suits_copy_kernel(copy)) {
        small_.push_back(copy);
      } else {
        check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, kind_, copies_.handle()),
              "copy a block");
      }
    }
    if (!small_.empty()) compute_.note_launch("copy blocks");  // Only `compute_` records launches.
    copy_by_kernel(copies_, small_);
    if (running_.empty()) last_progress_ = std::chrono::steady_clock::now();
    running_.emplace_back().record(copies_.handle());
  }

  [[nodiscard]] std::uint64_t finished() override {
    const DeviceCall call;
    const auto now = std::chrono::steady_clock::now();
    for (; !running_.empty(); running_.pop_front(), ++finished_) {
      if (!running_.front().reached()) {
        if (now - last_progress_ < kOverdueCopy) break;
        running_.front().wait("copy a block");
      }
      last_progress_ = now;
    }
    return finished_;
  }

  void hold_device_for(std::uint64_t batch) override {
    const DeviceCall call;
    if (batch > finished_) running_.at(batch - finished_ - 1).hold_back(compute_.handle());
  }

  void wait() override { copies_.wait(); }

 private:
  Stream& compute_;
  cudaMemcpyKind kind_;
  Event computed_;
  std::deque<Event> running_;  // An event for each batch after the first `finished_`.
  std::uint64_t finished_ = 0;
  std::chrono::steady_clock::time_point last_progress_;
  std::vector<ByteCopy> small_;
  Stream copies_{kNoUploads};
};

class GpuMemory final : public DeviceMemory {
 public:
  explicit GpuMemory(Stream& compute) : compute_(compute) {}

  [[nodiscard]] std::size_t total_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "measure its memory");
    return total;
  }

  [[nodiscard]] std::size_t free_bytes() const override { return free_gpu_memory(); }
  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return allocate_on_gpu(bytes); }

  [[nodiscard]] std::unique_ptr<AddressRange> reserve(std::size_t bytes) override {
    return reserve_on_gpu(compute_, bytes);
  }

  [[nodiscard]] Buffer pin(std::size_t bytes) override { return allocate_pinned(bytes); }

  [[nodiscard]] std::unique_ptr<CopyQueue> make_queue(CopyDirection direction) override {
    return std::make_unique<StreamCopies>(compute_, direction);
  }

 private:
  Stream& compute_;
};

}  // namespace

std::unique_ptr<DeviceMemory> make_gpu_memory(Stream& compute) {
  return std::make_unique<GpuMemory>(compute);
}

}  // namespace oriel::cuda
