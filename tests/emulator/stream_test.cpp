// What a stream and the sampler ask of the GPU, counted, and what they must never do to staging.
#include <numeric>
#include <vector>

#include "compute/cuda/cuda_device.h"
#include "compute/cuda/launch.cuh"
#include "config/error.h"
#include "tests/emulator/test_card.h"
#include "tests/support/catch.h"

namespace oriel::emulator {
namespace {

template <typename Work>
std::int64_t calls_in(Call call, Work work) {
  const std::int64_t before = calls_so_far(call);
  work();
  return calls_so_far(call) - before;
}

TEST_CASE("staging is not reused until the card has read it, however much is uploaded") {
  cuda::Stream stream(1024);
  std::vector<int> sent(5000);
  std::iota(sent.begin(), sent.end(), 0);
  const Buffer memory = cuda::allocate_on_gpu(std::span(sent).size_bytes());
  const auto upload = [&](int first, int count) {
    stream.upload(std::as_bytes(std::span(sent).subspan(first, count)),
                  memory.as<int>().data + first);
  };
  CHECK(calls_in(Call::kWait, [&] { upload(0, 500); }) == 0);
  for (int first = 500; first < 2000; first += 30) upload(first, 30);
  upload(2000, 3000);
  std::vector<int> received(sent.size());
  stream.download(memory.data(), std::as_writable_bytes(std::span(received)));
  CHECK(received == sent);
}

TEST_CASE("a capture that uploads or waits is refused, and leaves the stream usable") {
  cuda::Stream stream(1024);
  const Buffer memory = cuda::allocate_on_gpu(1);
  std::byte value[] = {std::byte{7}};
  CHECK_THROWS_AS(stream.capture([&] { stream.upload(value, memory.data()); }), BrokenInvariant);
  CHECK_THROWS_AS(stream.capture([&] { stream.wait(); }), Error);
  CHECK_THROWS_AS(stream.capture([&] { cuda::allocate_on_gpu(1); }), Error);
  cuda::Event event;
  CHECK_THROWS_AS(stream.capture([&] { event.wait("wait"); }), Error);
  CHECK(stream.capture([&] { event.record(stream.handle()); }) != nullptr);
  CHECK_THROWS_AS(event.wait("wait"), Error);
  stream.fill(memory.data(), 1, std::byte{9});
  stream.download(memory.data(), value);
  CHECK(value[0] == std::byte{9});
}

TEST_CASE("one stream does not lower the shared memory that another has allowed a kernel") {
  void (*const kernel)() = [] {};
  const auto start = [&](const cuda::Stream& stream, std::size_t kibibytes) {
    cuda::launch("do nothing", kernel, {1, cuda::kWarpSize, kibibytes << 10}, stream);
  };
  const cuda::Stream first(1024);
  const cuda::Stream second(1024);
  start(first, 90);
  start(second, 50);
  CHECK_NOTHROW(start(first, 90));
}

TEST_CASE("an event is not reached before its work has run, and spinning on it is a wait") {
  TestGpu gpu;
  cuda::Event event;
  cudaMemsetAsync(gpu.memory, 0, 4, gpu.stream);
  event.record(gpu.stream);
  CHECK_FALSE(event.reached());
  CHECK(std::isnan(gpu.memory[0]));
  CHECK(calls_in(Call::kWait, [&] {
          while (!event.reached()) continue;
        }) == 1);
  CHECK(gpu.memory[0] == 0);
}

TEST_CASE("a step whose rows list every token takes several uploads, and still one wait") {
  constexpr int kRows = 8;
  constexpr int kVocabulary = 300;
  cuda::CudaDevice device(*cuda::find_gpu(), DType::kBF16);
  device.sampling().reserve(kRows, kRows, kVocabulary);
  const Buffer logits = device.memory().allocate(sizeof(float) * kRows * kVocabulary);
  device.ops().fill(logits.data(), logits.bytes(), std::byte{0});
  std::vector<std::vector<LogitAdjustment>> lists(kRows);
  std::vector<SampleRow> rows;
  for (int row = 0; row < kRows; ++row) {
    for (int token = 0; token < kVocabulary; ++token) {
      lists[row].push_back({Token{token}, 1, token == 30 * row ? 1.0F : -1.0F});
    }
    rows.push_back({.adjustments = lists[row]});
  }
  std::vector<ScoredToken> out(kRows);
  const std::int64_t waits = calls_so_far(Call::kWait);
  CHECK(calls_in(Call::kUpload, [&] {
          device.sampling().sample({logits.data(), DType::kF32, kRows, kVocabulary, kVocabulary},
                                   rows, out);
        }) > 1);
  CHECK(calls_in(Call::kDownload, [&] { device.queue()->end_step(); }) == 1);
  device.queue()->collect_step();
  CHECK(calls_so_far(Call::kWait) == waits + 1);
  for (int row = 0; row < kRows; ++row) CHECK(out[row].token == Token{30 * row});
}

}  // namespace
}  // namespace oriel::emulator
