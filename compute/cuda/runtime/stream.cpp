#include "compute/cuda/runtime/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "compute/cuda/runtime/gpu.h"
#include "compute/cuda/runtime/status.h"
#include "compute/cuda/runtime/upload_bundle.h"
#include "compute/device_call.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

constexpr std::size_t kStagingAlignment = 256;

class GpuGraph final : public Graph {
 public:
  GpuGraph(const Stream& stream, cudaGraphExec_t graph) : stream_(stream), graph_(graph) {}
  GpuGraph(const GpuGraph&) = delete;
  GpuGraph& operator=(const GpuGraph&) = delete;
  // CUDA lets a launch that is under way finish before it frees the graph.
  ~GpuGraph() override { check_quietly(cudaGraphExecDestroy(graph_), "destroy a graph"); }

  void launch() override { check(cudaGraphLaunch(graph_, stream_.handle()), "launch a graph"); }

 private:
  const Stream& stream_;
  cudaGraphExec_t graph_;
};

void destroy_recording(cudaGraph_t recording) {
  if (recording != nullptr) check_quietly(cudaGraphDestroy(recording), "destroy a capture");
}

}  // namespace

Stream::Stream(std::size_t staging_bytes) {
  expect(staging_bytes > 0 && staging_bytes % kStagingAlignment == 0, "staging is aligned");
  for (Staging& staging : staging_) staging.memory = allocate_pinned(staging_bytes);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  stream_ = {stream,
             [](cudaStream_t s) { check_quietly(cudaStreamDestroy(s), "destroy a stream"); }};
}

Stream::~Stream() {
  const DeviceCall call;
  check_quietly(cudaStreamSynchronize(stream_.get()), "finish its work");
}

cudaStream_t Stream::handle() const {
  if (bundle_ != nullptr) bundle_->send();
  return stream_.get();
}

void Stream::upload(std::span<const std::byte> from, void* to) {
  expect(!capturing_, "a graph uploads nothing, since its staging would be reused");
  if (from.empty() || (bundle_ != nullptr && bundle_->take(from, to))) return;
  CUstream_st* const stream = handle();
  const std::size_t room = staging_[0].memory.bytes();
  for (std::size_t done = 0; done < from.size();) {
    const std::size_t bytes = std::min(from.size() - done, room);
    if (staged_ + bytes > room) swap_staging();
    std::byte* const pinned = staging_[0].memory.data() + staged_;
    std::memcpy(pinned, from.data() + done, bytes);
    const DeviceCall call;
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, pinned, bytes, cudaMemcpyHostToDevice,
                          stream),
          "upload");
    staged_ += (bytes + kStagingAlignment - 1) / kStagingAlignment * kStagingAlignment;
    done += bytes;
  }
}

void Stream::swap_staging() {
  staging_[0].drained.record(stream_.get());
  std::swap(staging_[0], staging_[1]);
  if (!staging_[0].drained.reached()) staging_[0].drained.wait("finish an upload");
  staged_ = 0;
}

void Stream::download(const void* from, std::span<std::byte> to) {
  CUstream_st* const stream = handle();
  // The stream's order keeps this behind any upload that is still to read the same bytes.
  const Buffer& pinned = staging_[0].memory;
  for (std::size_t done = 0; done < to.size(); done += pinned.bytes()) {
    const std::size_t bytes = std::min(to.size() - done, pinned.bytes());
    check(cudaMemcpyAsync(pinned.data(), static_cast<const std::byte*>(from) + done, bytes,
                          cudaMemcpyDeviceToHost, stream),
          "download");
    wait();
    std::memcpy(to.data() + done, pinned.data(), bytes);
  }
}

void Stream::fill(void* to, std::size_t bytes, std::byte value) {
  if (bytes == 0) return;
  check(cudaMemsetAsync(to, std::to_integer<int>(value), bytes, handle()), "fill memory");
}

void Stream::wait() {
  const DeviceCall call;
  check(cudaStreamSynchronize(handle()), "finish its work");
  staged_ = 0;
}

void Stream::upload_together(UploadBundle& bundle, const std::function<void()>& work) {
  bundle_ = &bundle;
  try {
    work();
    bundle.send();
  } catch (...) {
    bundle_ = nullptr;
    throw;
  }
  bundle_ = nullptr;
}

std::unique_ptr<Graph> Stream::capture(const std::function<void()>& work) {
  // Thread-local mode lets other threads, which drive other GPUs or streams, still synchronise.
  check(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeThreadLocal), "begin a capture");
  cudaGraph_t recording = nullptr;
  const auto end = [&] {
    capturing_ = false;
    return cudaStreamEndCapture(stream_.get(), &recording);
  };
  capturing_ = true;
  try {
    work();
  } catch (...) {
    check_quietly(end(), "end a capture");
    destroy_recording(recording);
    throw;
  }
  cudaGraphExec_t graph = nullptr;
  cudaError_t status = end();
  if (status == cudaSuccess) status = cudaGraphInstantiate(&graph, recording, 0);
  destroy_recording(recording);
  if (status == cudaErrorMemoryAllocation) return nullptr;
  check(status, "make a graph");
  return std::make_unique<GpuGraph>(*this, graph);
}

}  // namespace oriel::cuda
