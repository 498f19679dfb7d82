// A point in a stream's work, which the host or another stream can wait for. One that was never
// recorded counts as reached.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace oriel::cuda {

class Event {
 public:
  Event();

  // Moves the point to the end of what the stream holds now.
  void record(cudaStream_t stream);
  // Makes the stream's later work wait for the point as it is now.
  void hold_back(cudaStream_t stream) const;

  [[nodiscard]] bool reached() const;
  // `action` completes "CUDA failed to ...".
  void wait(const char* action) const;

 private:
  std::unique_ptr<CUevent_st, void (*)(cudaEvent_t)> event_{nullptr, nullptr};
};

}  // namespace oriel::cuda
