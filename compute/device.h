// A processor that runs models: its traits, its memory, its operations, its sampler and, on a GPU,
// the queue that all of its work goes through.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "compute/device_memory.h"
#include "compute/operations.h"
#include "compute/sample_row.h"
#include "step/sampling.h"

namespace oriel {

struct DeviceTraits {
  // Whether it is a GPU. If not, it is the host: its memory is the host's, and is resident only
  // once it has been touched.
  bool is_gpu = false;
  std::string description;  // For people: "CPU (AVX2, 8 threads)".
  DType activation_type = DType::kF32;
  // The formats that it has kernels for. It decodes any other to 16 bits as it loads.
  std::vector<const WeightFormat*> weight_formats;

  [[nodiscard]] bool has_kernels_for(const WeightType& type) const {
    return std::ranges::count(weight_formats, type.format) > 0;
  }
};

class Sampling {
 public:
  virtual ~Sampling() = default;

  // Sets aside scratch memory for steps of up to `rows` results, and calls of up to `sample_rows`
  // rows of logits over `vocabulary` tokens. It is called once, before the first step.
  virtual void reserve(int rows, int sample_rows, int vocabulary) = 0;

  // Chooses or scores one token for each row of `logits`, which it may overwrite. `rows` and `out`
  // are host memory. If the device has a queue, `out` is filled only by WorkQueue::collect_step.
  virtual void sample(Tensor logits, std::span<const SampleRow> rows,
                      std::span<ScoredToken> out) = 0;
};

// Operations that were captured with their arguments. It must not outlive its device.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() = 0;
};

// The stream of an asynchronous device. Each operation joins the queue and returns at once.
class WorkQueue {
 public:
  virtual ~WorkQueue() = default;

  // Runs `work`, and merges its uploads into one transfer where no other operation is between them.
  virtual void upload_together(const std::function<void()>& work) = 0;
  // Captures the operations of `work` without running them. It may not upload, wait or allocate.
  // Returns null if there is no memory for the graph.
  [[nodiscard]] virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;

  // Ends a step, whose results are those of every `sample` since the last end_step, in order. At
  // most two steps may be waiting to be collected.
  virtual void end_step() = 0;
  // Waits for the oldest step that has not been collected.
  virtual void collect_step() = 0;
  // Replaces each negative value ~i with the token of the last step's result i, or with 0 if that
  // is kNoToken.
  virtual void take_awaited(DeviceSpan<std::int32_t> tokens) = 0;
};

class Device {
 public:
  explicit Device(DeviceTraits traits) : traits_(std::move(traits)) {}
  virtual ~Device() = default;

  [[nodiscard]] const DeviceTraits& traits() const { return traits_; }
  [[nodiscard]] DType activation_type() const { return traits_.activation_type; }

  [[nodiscard]] virtual DeviceMemory& memory() = 0;
  [[nodiscard]] virtual Operations& ops() = 0;
  [[nodiscard]] virtual Sampling& sampling() = 0;
  // Null if each operation has finished when it returns.
  [[nodiscard]] virtual WorkQueue* queue() { return nullptr; }

  // With several devices, a thread must call this before it uses the device or anything made on it.
  virtual void make_current() const noexcept {}

 private:
  DeviceTraits traits_;
};

}  // namespace oriel
