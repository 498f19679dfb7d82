// Streams, events and graphs.
#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "tests/emulator/runtime.h"

using Work = std::function<void()>;

struct CUstream_st {
  std::deque<Work> queue;
  std::uint64_t finished = 0;
  bool capturing = false;
  bool spoiled = false;
  std::vector<Work> captured;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::uint64_t after = 0;
};

struct CUgraph_st {
  std::vector<Work> nodes;
};

struct CUgraphExec_st {
  std::vector<Work> nodes;
};

namespace oriel::emulator {
namespace {

std::vector<cudaStream_t> live_streams;

bool is_live(cudaStream_t stream) { return std::ranges::count(live_streams, stream) > 0; }

cudaError_t run_until(cudaStream_t stream, std::uint64_t count) {
  for (; stream->finished < count && !stream->queue.empty(); ++stream->finished) {
    if (first_fault() == cudaSuccess) stream->queue.front()();
    stream->queue.pop_front();
  }
  return first_fault();
}

}  // namespace

cudaError_t enqueue(cudaStream_t stream, Work work) {
  if (!is_live(stream)) return refuse(cudaErrorInvalidValue, "the emulator has no default stream");
  if (stream->capturing) {
    stream->captured.push_back(std::move(work));
  } else {
    stream->queue.push_back(std::move(work));
  }
  return first_fault();
}

cudaError_t forbid_during_capture() {
  for (CUstream_st* const stream : live_streams) {
    if (!stream->capturing) continue;
    stream->spoiled = true;
    return refuse(cudaErrorStreamCaptureUnsupported, "a capture may not allocate, free or wait");
  }
  return cudaSuccess;
}

cudaError_t finish_all_streams() {
  for (CUstream_st* const stream : live_streams) run_until(stream, UINT64_MAX);
  return first_fault();
}

}  // namespace oriel::emulator

namespace emulator = oriel::emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = emulator::live_streams.emplace_back(new CUstream_st);
  return emulator::first_fault();
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = emulator::run_until(stream, UINT64_MAX);
  std::erase(emulator::live_streams, stream);
  delete stream;
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream->capturing) return emulator::forbid_during_capture();
  return emulator::run_until(stream, UINT64_MAX);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return emulator::first_fault();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return emulator::first_fault();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->finished + stream->queue.size()};
  return emulator::first_fault();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (const cudaError_t status = emulator::forbid_during_capture()) return status;
  if (!emulator::is_live(event->stream)) return emulator::first_fault();
  return emulator::run_until(event->stream, event->after);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream->capturing) return emulator::refuse(cudaErrorIllegalState, "a capture is under way");
  stream->capturing = true;
  stream->spoiled = false;
  return emulator::first_fault();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  if (!stream->capturing) return emulator::refuse(cudaErrorIllegalState, "no capture is under way");
  stream->capturing = false;
  std::vector<Work> nodes = std::exchange(stream->captured, {});
  if (stream->spoiled) {
    return emulator::refuse(cudaErrorStreamCaptureInvalidated,
                            "a refused call spoiled the capture");
  }
  *graph = new CUgraph_st{std::move(nodes)};
  return emulator::first_fault();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *runnable = new CUgraphExec_st{graph->nodes};
  return emulator::first_fault();
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  for (const Work& node : runnable->nodes) {
    if (const cudaError_t status = emulator::enqueue(stream, node)) return status;
  }
  return emulator::first_fault();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return emulator::first_fault();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
  delete runnable;
  return emulator::first_fault();
}
