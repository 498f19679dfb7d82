// What lets a step run with no host in it: bundled uploads, graphs, and steps that overlap.
#include <algorithm>
#include <array>
#include <cmath>

#include "tests/kernels/trial.h"

namespace oriel::checks {
namespace {

void upload_numbers(Device& device, std::span<const float> values, Tensor to, int first) {
  device.ops().upload(std::as_bytes(values), static_cast<float*>(to.data) + first);
}

void check_bundled_uploads(Trial& trial) {
  constexpr int kCols = 12000;
  Device& device = trial.device();
  Numbers expected(kCols);
  const Tensor target = trial.tensor(DType::kF32, 1, kCols, expected);
  const auto upload = [&](int first, int count) {
    const Numbers values = random_numbers(first + count, count, DType::kF32);
    std::ranges::copy(values, expected.begin() + first);
    upload_numbers(device, values, target, first);
  };
  device.queue()->upload_together([&] {
    upload(1, 3);
    upload(8, 9001);
    upload(4000, 5000);  // Over the one before.
    // A kernel sees the uploads before it, and not those after.
    device.ops().scaled_sum(1, target, 1, target, target);
    for (float& value : expected) value *= 2;
    for (int first = 9500; first < 10700; first += 2) upload(first, 1);
  });
  trial.compare(trial.read(target), expected, {}, "the uploaded values");
}

void check_graph(Trial& trial) {
  Device& device = trial.device();
  const Tensor in = trial.tensor(DType::kF32, 1, 2, Numbers{1, 2});
  const Tensor sum = trial.tensor(DType::kF32, 1, 2, Numbers{0, 0});
  float factor = 10;
  const auto graph =
      device.queue()->capture([&] { device.ops().scaled_sum(factor, in, 1, sum, sum); });
  trial.require(graph != nullptr, "a graph is captured");
  if (!graph) return;
  factor = 1000;
  graph->launch();
  upload_numbers(device, Numbers{0.5F, 0.25F}, in, 0);
  graph->launch();
  trial.compare(trial.read(sum), Numbers{15, 22.5F}, {}, "the sum of two replays");
}

void check_overlapped_steps(Trial& trial) {
  Device& device = trial.device();
  device.sampling().reserve(3, 2, 4);
  const auto greedy = [&](const Numbers& logits, std::span<ScoredToken> out) {
    const std::vector<SampleRow> rows(out.size());
    device.sampling().sample(trial.tensor(DType::kF32, static_cast<int>(out.size()), 4, logits),
                             rows, out);
  };
  std::array<ScoredToken, 3> first;
  std::array<ScoredToken, 1> second;
  greedy({0, 0, 1, 0, 0, NAN, 0, 0}, std::span(first).first(2));
  greedy({0, 0, 0, 1}, std::span(first).last(1));
  device.queue()->end_step();

  std::vector<std::int32_t> tokens{~2, 1, ~0, ~1};
  auto* const on_gpu = const_cast<std::int32_t*>(trial.array(tokens).data);
  device.queue()->take_awaited({on_gpu, tokens.size()});
  greedy({0, 1, 0, 0}, second);
  device.queue()->end_step();

  device.queue()->collect_step();
  trial.require(
      first[0].token == Token{2} && first[1].token == kNoToken && first[2].token == Token{3},
      "the first step's tokens outlast the second step");
  device.queue()->collect_step();
  trial.require(second[0].token == Token{1}, "the second step has its own token");
  device.ops().download(on_gpu, std::as_writable_bytes(std::span(tokens)));
  trial.compare(Numbers(tokens.begin(), tokens.end()), Numbers{3, 1, 2, 0}, {}, "awaited tokens");
}

// There are more copies than one launch takes, and the last is too ragged for the kernel.
void check_block_copies(Trial& trial) {
  constexpr std::size_t kCopies = 170;
  constexpr int kCols = 4200;
  DeviceMemory& memory = trial.device().memory();
  const Numbers values = random_numbers(1, kCopies * kCols, DType::kF32);
  Numbers expected(values.size());
  const Tensor source = trial.tensor(DType::kF32, kCopies, kCols, values);
  const Tensor target = trial.tensor(DType::kF32, kCopies, kCols, expected);
  const Buffer host = memory.pin(values.size() * sizeof(float));
  std::vector<ByteCopy> out;
  std::vector<ByteCopy> back;
  for (std::size_t i = 0; i < kCopies; ++i) {
    const std::size_t count = i + 1 == kCopies ? 3 : kCols - i * 52 % kCols;
    const std::size_t from = i * kCols;
    const std::size_t to = (kCopies - 1 - i) * kCols;
    std::byte* const staged = host.data() + from * sizeof(float);
    const auto on_gpu = [](Tensor tensor, std::size_t index) {
      return static_cast<std::byte*>(tensor.data) + index * sizeof(float);
    };
    out.push_back({staged, on_gpu(source, from), count * sizeof(float)});
    back.push_back({on_gpu(target, to), staged, count * sizeof(float)});
    std::copy_n(&values[from], count, &expected[to]);
  }
  const auto copy = [&](CopyDirection direction, std::span<const ByteCopy> batch) {
    const std::unique_ptr<CopyQueue> queue = memory.make_queue(direction);
    queue->start(batch);
    queue->wait();
  };
  copy(CopyDirection::kToHost, out);
  copy(CopyDirection::kToDevice, back);
  trial.compare(trial.read(target), expected, {}, "the copied blocks");
}

}  // namespace

void add_step_checks(std::vector<Check>& checks) {
  checks.push_back({"a step's uploads as one", check_bundled_uploads});
  checks.push_back({"a step as a graph", check_graph});
  checks.push_back({"a step on the tokens of one not yet collected", check_overlapped_steps});
  checks.push_back({"copies of blocks to the host and back", check_block_copies});
}

}  // namespace oriel::checks
