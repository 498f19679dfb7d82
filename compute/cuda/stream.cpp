#include "compute/cuda/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "compute/cuda/status.h"

namespace oriel::cuda {
namespace {

constexpr std::size_t kStagingBytes = 4 << 20;
constexpr std::size_t kStagingAlignment = 256;

}  // namespace

Stream::Staging::Staging() {
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, kStagingBytes), "pin host memory");
  memory = {static_cast<std::byte*>(pinned),
            [](std::byte* data) { check_quietly(cudaFreeHost(data), "free pinned memory"); }};
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  drained = {event, [](cudaEvent_t e) { check_quietly(cudaEventDestroy(e), "destroy an event"); }};
}

Stream::Stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  stream_ = {stream,
             [](cudaStream_t s) { check_quietly(cudaStreamDestroy(s), "destroy a stream"); }};
}

Stream::~Stream() { check_quietly(cudaStreamSynchronize(handle()), "finish its work"); }

void Stream::upload(std::span<const std::byte> from, void* to) {
  for (std::size_t done = 0; done < from.size();) {
    const std::size_t bytes = std::min(from.size() - done, kStagingBytes);
    if (staged_ + bytes > kStagingBytes) swap_staging();
    std::byte* const pinned = staging_[0].memory.get() + staged_;
    std::memcpy(pinned, from.data() + done, bytes);
    check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, pinned, bytes, cudaMemcpyHostToDevice,
                          handle()),
          "upload");
    staged_ += (bytes + kStagingAlignment - 1) / kStagingAlignment * kStagingAlignment;
    done += bytes;
  }
}

void Stream::swap_staging() {
  check(cudaEventRecord(staging_[0].drained.get(), handle()), "record an event");
  std::swap(staging_[0], staging_[1]);
  // An event that was never recorded counts as complete.
  check(cudaEventSynchronize(staging_[0].drained.get()), "finish an upload");
  staged_ = 0;
}

void Stream::download(const void* from, std::span<std::byte> to) {
  // The stream's order keeps this behind any upload that is still to read the same bytes.
  std::byte* const pinned = staging_[0].memory.get();
  for (std::size_t done = 0; done < to.size(); done += kStagingBytes) {
    const std::size_t bytes = std::min(to.size() - done, kStagingBytes);
    check(cudaMemcpyAsync(pinned, static_cast<const std::byte*>(from) + done, bytes,
                          cudaMemcpyDeviceToHost, handle()),
          "download");
    wait();
    std::memcpy(to.data() + done, pinned, bytes);
  }
}

void Stream::fill(void* to, std::size_t bytes, std::byte value) {
  if (bytes == 0) return;
  check(cudaMemsetAsync(to, std::to_integer<int>(value), bytes, handle()), "fill memory");
}

void Stream::wait() {
  check(cudaStreamSynchronize(handle()), "finish its work");
  staged_ = 0;
}

}  // namespace oriel::cuda
