#include "compute/cuda/runtime/event.h"

#include "compute/cuda/runtime/status.h"
#include "compute/device_call.h"

namespace oriel::cuda {

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  event_ = {event, [](cudaEvent_t e) { check_quietly(cudaEventDestroy(e), "destroy an event"); }};
}

void Event::record(cudaStream_t stream) {
  check(cudaEventRecord(event_.get(), stream), "record an event");
}

void Event::hold_back(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_.get(), 0), "order two streams");
}

bool Event::reached() const {
  const cudaError_t status = cudaEventQuery(event_.get());
  if (status == cudaErrorNotReady) return false;
  check(status, "finish its work");
  return true;
}

void Event::wait(const char* action) const {
  const DeviceCall call;
  check(cudaEventSynchronize(event_.get()), action);
}

}  // namespace oriel::cuda
