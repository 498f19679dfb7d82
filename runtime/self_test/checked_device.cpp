#include <algorithm>
#include <utility>

#include "config/error.h"
#include "runtime/self_test/checks.h"
#include "runtime/self_test/sample_check.h"

namespace oriel::self_test {
namespace {

// Each sampled row costs several passes over the vocabulary.
constexpr int kCheckedSamples = 6;

class CheckedDevice final : public Device, private Sampling, private WorkQueue {
 public:
  explicit CheckedDevice(Inspector& inspector)
      : Device(inspector.device().traits()),
        inspector_(inspector),
        device_(inspector.device()),
        queue_(device_.queue()),
        operations_(
            checked_operations(inspector, [this](std::span<const std::byte> from, const void* to) {
              if (queue_ != nullptr) uploads_.push_back({to, {from.begin(), from.end()}});
            })) {}

  [[nodiscard]] DeviceMemory& memory() override { return device_.memory(); }
  [[nodiscard]] Operations& ops() override { return *operations_; }
  [[nodiscard]] Sampling& sampling() override { return *this; }
  [[nodiscard]] WorkQueue* queue() override { return queue_ != nullptr ? this : nullptr; }

 private:
  void reserve(int rows, int sample_rows, int vocabulary) override {
    device_.sampling().reserve(rows, sample_rows, vocabulary);
  }

  void sample(Tensor logits, std::span<const SampleRow> rows, std::span<ScoredToken> out) override {
    inspector_.begin("sampling", logits);
    for (const int row : inspector_.pick(logits.rows, kCheckedSamples)) {
      const HostRows copy(device_, logits.slice_rows(row, 1));
      samples_.emplace_back(SampleCheck(copy.row(0), rows[row], row), &out[row]);
    }
    results_.push_back(out);
    device_.sampling().sample(logits, rows, out);
    if (queue_ == nullptr) check_samples();
  }

  void upload_together(const std::function<void()>& work) override {
    inspector_.begin("upload", {});
    queue_->upload_together(work);
    for (const auto& [to, bytes] : std::exchange(uploads_, {})) inspector_.compare_bytes(to, bytes);
  }

  [[nodiscard]] std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) override {
    return nullptr;
  }

  void end_step() override { queue_->end_step(); }

  // The self-test collects each step before it starts the next.
  void collect_step() override {
    queue_->collect_step();
    check_samples();
  }

  void check_samples() {
    for (const auto& [check, result] : std::exchange(samples_, {})) check.run(inspector_, *result);
    last_tokens_.clear();
    for (const std::span<const ScoredToken> results : std::exchange(results_, {})) {
      for (const ScoredToken& result : results) last_tokens_.push_back(raw(result.token));
    }
  }

  void take_awaited(DeviceSpan<std::int32_t> tokens) override {
    inspector_.begin("token hand-over", {});
    std::vector<std::int32_t> expected = inspector_.copy<std::int32_t>({tokens.data, tokens.size});
    for (std::int32_t& token : expected) {
      if (token < 0) token = std::max(last_tokens_.at(~token), 0);
    }
    queue_->take_awaited(tokens);
    inspector_.compare_bytes(tokens.data, std::as_bytes(std::span(expected)));
  }

  struct Upload {
    const void* to;
    std::vector<std::byte> bytes;
  };

  Inspector& inspector_;
  Device& device_;
  WorkQueue* queue_;
  std::unique_ptr<Operations> operations_;
  std::vector<Upload> uploads_;
  std::vector<std::pair<SampleCheck, const ScoredToken*>> samples_;
  std::vector<std::span<const ScoredToken>> results_;
  std::vector<std::int32_t> last_tokens_;
};

}  // namespace

std::unique_ptr<Device> checked_device(Inspector& inspector) {
  return std::make_unique<CheckedDevice>(inspector);
}

void check_copies(Inspector& inspector) {
  DeviceMemory& memory = inspector.device().memory();
  constexpr std::size_t kBytes = 48 << 10;
  const Buffer host = memory.pin(2 * kBytes);
  const Buffer device = memory.allocate(2 * kBytes);
  const std::span<std::byte> sent(host.data(), kBytes);
  const std::span<std::byte> received(host.data() + kBytes, kBytes);
  for (std::size_t i = 0; i < kBytes; ++i) sent[i] = static_cast<std::byte>(i % 251);
  std::ranges::fill(received, std::byte{0});
  const auto there = memory.make_queue(CopyDirection::kToDevice);
  const auto across = memory.make_queue(CopyDirection::kWithinDevice);
  const auto back = memory.make_queue(CopyDirection::kToHost);
  const auto copy = [&](CopyQueue& queue, const std::byte* from, std::byte* to) {
    const ByteCopy halves[] = {{to, from, kBytes / 2},
                               {to + kBytes / 2, from + kBytes / 2, kBytes / 2}};
    queue.start(halves);
    queue.wait();
  };
  inspector.begin("block copy", {});
  copy(*there, sent.data(), device.data());
  copy(*across, device.data(), device.data() + kBytes);
  copy(*back, device.data() + kBytes, received.data());
  inspector.require(std::ranges::equal(sent, received),
                    [] { return "bytes that went to the device came back changed"; });
}

}  // namespace oriel::self_test
