// Streams, events and graphs. The stream that the host waits for runs, and the others either as
// late or as early as their events allow. So a missing wait shows, whichever stream lacks it.
#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulator/runtime.h"
#include "tests/emulator/simt.h"
#include "tests/emulator/troubles.h"

using Work = std::function<void()>;

struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::uint64_t after = 0;
  bool captured = false;  // Such a record marks a place in a graph, and is never reached.
  std::optional<std::uint64_t> queried_at;  // How much work there had been at the last query.
  int gpu = oriel::emulator::active_gpu;
};

struct CUstream_st {
  struct Step {
    Work work;
    CUevent_st awaited;
    std::function<bool()> released;  // If set, it waits for another GPU.
  };
  int gpu = oriel::emulator::active_gpu;
  std::deque<Step> queue;
  std::uint64_t finished = 0;
  bool capturing = false;
  bool spoiled = false;
  std::thread::id capturer;
  std::vector<Step> captured;
};

struct CUgraph_st {
  std::vector<CUstream_st::Step> nodes;
};

struct CUgraphExec_st {
  std::vector<CUstream_st::Step> nodes;
};

namespace oriel::emulator {
namespace {

std::vector<cudaStream_t> live_streams;
std::uint64_t queued_work = 0;

bool is_live(cudaStream_t stream) { return std::ranges::count(live_streams, stream) > 0; }

bool has_happened(const CUevent_st& event) {
  return !is_live(event.stream) || event.stream->finished >= event.after ||
         event.stream->queue.empty();
}

// False if there is no step, or it must wait.
bool run_step(cudaStream_t stream) {
  if (stream->queue.empty() || !has_happened(stream->queue.front().awaited)) return false;
  const Turn turn(stream->gpu);
  const std::function<bool()>& released = stream->queue.front().released;
  if (released && first_fault() == cudaSuccess && !released()) return false;
  hang_if(Trouble::kSilence);
  if (has_trouble(Trouble::kKernel)) fault(cudaErrorIllegalAddress, "an illegal memory access");
  if (first_fault() == cudaSuccess) stream->queue.front().work();
  stream->queue.pop_front();
  ++stream->finished;
  return true;
}

void let_other_gpus_run(int gpu) {
  bool ran = false;
  for (CUstream_st* const other : live_streams) {
    if (other->gpu != gpu && run_step(other)) ran = true;
  }
  if (!ran) Turn::pass();
}

cudaError_t run_until(cudaStream_t stream, std::uint64_t count) {
  while (!has_happened({stream, count})) {
    for (CUstream_st* const other : live_streams) {
      if (other == stream || other->queue.empty() || !idle_streams_run_ahead()) continue;
      while (run_step(other)) continue;
    }
    if (run_step(stream)) continue;
    if (stream->queue.front().released) {
      let_other_gpus_run(stream->gpu);
      continue;
    }
    const CUevent_st awaited = stream->queue.front().awaited;
    run_until(awaited.stream, awaited.after);
  }
  return first_fault();
}

cudaError_t check_usable(const CUevent_st& event) {
  if (!event.captured) return first_fault();
  return refuse(cudaErrorCapturedEvent, "the event was last recorded in a capture");
}

cudaError_t refuse_other_gpu() {
  return refuse(cudaErrorInvalidValue, "a stream or an event is another card's");
}

cudaError_t check_creation() {
  return allocation_fails() ? refuse(cudaErrorMemoryAllocation, "out of memory") : first_fault();
}

}  // namespace

cudaError_t enqueue(cudaStream_t stream, Work work, Call call, std::size_t bytes) {
  if (!is_live(stream)) return refuse(cudaErrorInvalidValue, "the emulator has no default stream");
  if (stream->gpu != thread_gpu()) return refuse_other_gpu();
  if (stream->capturing) {
    if (stream->spoiled) return refuse(cudaErrorStreamCaptureInvalidated, "the capture is spoiled");
    stream->captured.push_back({std::move(work)});
  } else {
    hang_if(Trouble::kFullQueue);
    note(call, bytes);
    ++queued_work;
    stream->queue.push_back({std::move(work), {}});
  }
  return first_fault();
}

void hold_until(cudaStream_t stream, std::function<bool()> released) {
  CUstream_st::Step step{[] {}, {}, std::move(released)};
  if (stream->capturing) return stream->captured.push_back(std::move(step));
  stream->queue.push_back(std::move(step));
}

void start_last_launch_early(cudaStream_t stream) {
  const auto overtake = [](auto& steps) {
    if (steps.size() > 1) std::swap(steps.back().work, steps[steps.size() - 2].work);
  };
  if (has_trouble(Trouble::kEarlyStartFault))
    fault(cudaErrorIllegalAddress, "an illegal memory access");
  if (!has_trouble(Trouble::kEarlyStart) &&
      !(stream->capturing && has_trouble(Trouble::kEarlyStartInGraph))) {
    return;
  }
  stream->capturing ? overtake(stream->captured) : overtake(stream->queue);
}

bool is_capturing(cudaStream_t stream) { return stream->capturing; }

cudaError_t forbid_during_capture() {
  for (CUstream_st* const stream : live_streams) {
    if (!stream->capturing || stream->capturer != std::this_thread::get_id()) continue;
    stream->spoiled = true;
    return refuse(cudaErrorStreamCaptureUnsupported, "a capture may not allocate, free or wait");
  }
  return cudaSuccess;
}

cudaError_t finish_all_streams() {
  const std::vector<cudaStream_t> streams = live_streams;  // A wait lets other threads in.
  for (CUstream_st* const stream : streams) run_until(stream, UINT64_MAX);
  return first_fault();
}

}  // namespace oriel::emulator

namespace emulator = oriel::emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const emulator::Turn turn;
  if (const cudaError_t status = emulator::check_creation()) return status;
  *stream = emulator::live_streams.emplace_back(new CUstream_st);
  return emulator::first_fault();
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const emulator::Turn turn(stream->gpu);
  const cudaError_t status = emulator::run_until(stream, UINT64_MAX);
  std::erase(emulator::live_streams, stream);
  delete stream;
  return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const emulator::Turn turn(stream->gpu);
  if (stream->capturing) return emulator::forbid_during_capture();
  emulator::note(emulator::Call::kWait);
  return emulator::run_until(stream, UINT64_MAX);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  const emulator::Turn turn;
  if (const cudaError_t status = emulator::check_creation()) return status;
  *event = new CUevent_st;
  return emulator::first_fault();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const emulator::Turn turn;
  delete event;
  return emulator::first_fault();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const emulator::Turn turn;
  if (event->gpu != stream->gpu) return emulator::refuse_other_gpu();
  *event = {stream, stream->finished + stream->queue.size(), stream->capturing, {}, stream->gpu};
  return emulator::first_fault();
}

// The first query finds that nothing has run, and the second lets it all run. With no work queued
// between the two, the host was spinning, which counts as a wait.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const emulator::Turn turn(event->gpu);
  if (const cudaError_t status = emulator::forbid_during_capture()) return status;
  if (const cudaError_t status = emulator::check_usable(*event)) return status;
  if (emulator::has_happened(*event)) return cudaSuccess;
  const auto before = std::exchange(event->queried_at, emulator::queued_work);
  if (!before || emulator::has_trouble(emulator::Trouble::kSilence)) return cudaErrorNotReady;
  if (before == emulator::queued_work) emulator::note(emulator::Call::kWait);
  return emulator::run_until(event->stream, event->after);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const emulator::Turn turn(event->gpu);
  if (const cudaError_t status = emulator::forbid_during_capture()) return status;
  if (const cudaError_t status = emulator::check_usable(*event)) return status;
  emulator::note(emulator::Call::kWait);
  if (!emulator::is_live(event->stream)) return emulator::first_fault();
  return emulator::run_until(event->stream, event->after);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const emulator::Turn turn(stream->gpu);
  if (stream->capturing) return emulator::forbid_during_capture();
  if (const cudaError_t status = emulator::check_usable(*event)) return status;
  stream->queue.push_back({[] {}, *event});
  return emulator::first_fault();
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const emulator::Turn turn(stream->gpu);
  if (stream->capturing) return emulator::refuse(cudaErrorIllegalState, "a capture is under way");
  stream->capturing = true;
  stream->capturer = std::this_thread::get_id();
  stream->spoiled = false;
  return emulator::first_fault();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const emulator::Turn turn(stream->gpu);
  *graph = nullptr;
  if (!stream->capturing) return emulator::refuse(cudaErrorIllegalState, "no capture is under way");
  stream->capturing = false;
  std::vector<CUstream_st::Step> nodes = std::exchange(stream->captured, {});
  if (stream->spoiled) {
    return emulator::refuse(cudaErrorStreamCaptureInvalidated,
                            "a refused call spoiled the capture");
  }
  *graph = new CUgraph_st{std::move(nodes)};
  return emulator::first_fault();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const emulator::Turn turn;
  if (emulator::has_trouble(emulator::Trouble::kGraphMemory)) {
    return emulator::refuse(cudaErrorMemoryAllocation, "out of memory");
  }
  if (emulator::has_trouble(emulator::Trouble::kCapture)) {
    return emulator::refuse(cudaErrorInvalidValue, "the graph cannot be made");
  }
  *runnable = new CUgraphExec_st{graph->nodes};
  if (emulator::has_trouble(emulator::Trouble::kGraph)) (*runnable)->nodes.pop_back();
  return emulator::first_fault();
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  const emulator::Turn turn;
  if (stream->capturing) return emulator::forbid_during_capture();
  const auto launches = std::ranges::count_if(
      runnable->nodes, [](const CUstream_st::Step& node) { return !node.released; });
  const cudaError_t status = emulator::enqueue(stream, [] {}, emulator::Call::kGraph, launches);
  if (status != cudaSuccess) return status;
  stream->queue.insert(stream->queue.end(), runnable->nodes.begin(), runnable->nodes.end());
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const emulator::Turn turn;
  delete graph;
  return emulator::first_fault();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
  const emulator::Turn turn;
  delete runnable;
  return emulator::first_fault();
}
