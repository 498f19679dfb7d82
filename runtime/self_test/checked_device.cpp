#include <algorithm>
#include <utility>

#include "config/error.h"
#include "runtime/self_test/checks.h"
#include "runtime/self_test/sample_check.h"
#include "runtime/self_test/weight_row.h"

namespace oriel::self_test {
namespace {

// Each sampled row costs several passes over the vocabulary.
constexpr int kCheckedSamples = 6;

class CheckedDevice final : public Device {
 public:
  explicit CheckedDevice(Inspector& inspector)
      : inspector_(inspector), device_(inspector.device()) {}

  [[nodiscard]] std::string description() const override { return device_.description(); }
  [[nodiscard]] DType activation_type() const override { return device_.activation_type(); }
  [[nodiscard]] std::size_t free_memory() const override { return device_.free_memory(); }
  [[nodiscard]] bool queues_work() const override { return device_.queues_work(); }
  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }
  void download(const void* from, std::span<std::byte> to) override { device_.download(from, to); }
  void fill(void* to, std::size_t bytes, std::byte value) override {
    device_.fill(to, bytes, value);
  }
  [[nodiscard]] std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) override {
    return device_.load_matrix(source);
  }
  void reserve(int rows, int sample_rows, int vocabulary) override {
    device_.reserve(rows, sample_rows, vocabulary);
  }

  void upload(std::span<const std::byte> from, void* to) override {
    uploads_.push_back({to, {from.begin(), from.end()}});
    device_.upload(from, to);
  }

  void upload_together(const std::function<void()>& work) override {
    inspector_.begin("upload", {});
    device_.upload_together(work);
    for (const auto& [to, bytes] : std::exchange(uploads_, {})) inspector_.compare_bytes(to, bytes);
  }

  void embed(const Matrix& table, DeviceSpan<const std::int32_t> ids, float scale, bool accumulate,
             Tensor out) override {
    inspector_.begin("embedding", out, inspector_.source_of(table).parts);
    const std::vector<std::int32_t> tokens = inspector_.copy(ids);
    const HostRows before = inspector_.copy(accumulate ? out : Tensor{});
    device_.embed(table, ids, scale, accumulate, out);
    auto weights = weights_of(table);
    std::vector<float> unit(out.cols);
    inspector_.compare(out, [&](int row, int col) {
      unit[col] = 1;
      const Bounded weight = weights(tokens[row]).times(unit);
      unit[col] = 0;
      return weight * Bounded{scale} + Bounded{accumulate ? before.at(row, col) : 0};
    });
  }

  void matmul(Tensor in, const Matrix& matrix, Tensor out) override {
    inspector_.begin("matmul", out, inspector_.source_of(matrix).parts);
    const Inspector::Reference product = product_of(in, matrix);
    poison(out);
    device_.matmul(in, matrix, out);
    inspector_.compare(out, product);
  }

  void activated_matmul(Activation f, Tensor in, const Matrix& matrix, Tensor product,
                        Tensor out) override {
    inspector_.begin("matmul with activation", out, inspector_.source_of(matrix).parts);
    const Inspector::Reference sum = product_of(in, matrix);
    poison(out);
    device_.activated_matmul(f, in, matrix, product, out);
    compare_activations(f, product.cols, out,
                        [&](int row, int col) { return stored(sum(row, col), product.type); });
  }

  void activate(Activation f, Tensor in, Tensor out) override {
    inspector_.begin("activation", out);
    const HostRows x = inspector_.copy(in);
    device_.activate(f, in, out);
    compare_activations(f, in.cols, out, [&](int row, int col) { return Bounded{x.at(row, col)}; });
  }

  void norm(Tensor in, const Norm& norm, Tensor out) override {
    inspector_.begin("norm", out);
    const HostRows x = inspector_.copy(in);
    device_.norm(in, norm, out);
    compare_norm(x, norm, out);
  }

  void add_norm(Tensor residual, Tensor delta, const Norm& norm, Tensor out) override {
    inspector_.begin("norm", out);
    const HostRows x = inspector_.copy(residual);
    const HostRows y = inspector_.copy(delta);
    device_.add_norm(residual, delta, norm, out);
    inspector_.compare(residual, [&](int row, int col) {
      return Bounded{x.at(row, col)} + Bounded{y.at(row, col)};
    });
    compare_norm(inspector_.copy(residual), norm, out);
  }

  void scaled_sum(float a, Tensor x, float b, Tensor y, Tensor out) override {
    inspector_.begin("scaled sum", out);
    const HostRows first = inspector_.copy(x);
    const HostRows second = inspector_.copy(y);
    device_.scaled_sum(a, x, b, y, out);
    inspector_.compare(out, [&](int row, int col) {
      return Bounded{a} * Bounded{first.at(row, col)} + Bounded{b} * Bounded{second.at(row, col)};
    });
  }

  void sigmoid_gate(Tensor gates, Tensor values) override {
    inspector_.begin("sigmoid gate", values);
    const HostRows gate = inspector_.copy(gates);
    const HostRows x = inspector_.copy(values);
    device_.sigmoid_gate(gates, values);
    inspector_.compare(values, [&](int row, int col) {
      return Bounded{x.at(row, col)} * sigmoid({gate.at(row, gates.cols == 1 ? 0 : col)});
    });
  }

  void rotary_table(DeviceSpan<const std::int32_t> positions, DeviceSpan<const float> frequencies,
                    float scale, Tensor out) override {
    inspector_.begin("rotary table", out);
    const std::vector<std::int32_t> position = inspector_.copy(positions);
    const std::vector<float> frequency = inspector_.copy(frequencies);
    device_.rotary_table(positions, frequencies, scale, out);
    const auto pairs = static_cast<int>(frequency.size());
    inspector_.compare(out, [&](int row, int col) {
      const double angle = static_cast<float>(position[row]) * frequency[col % pairs];
      return Bounded{col < pairs ? std::cos(angle) : std::sin(angle), kFunctionError} *
             Bounded{scale};
    });
  }

  void gather_rows(Tensor in, DeviceSpan<const std::int32_t> rows, Tensor out) override {
    inspector_.begin("gather", out);
    const std::vector<std::int32_t> from = inspector_.copy(rows);
    device_.gather_rows(in, rows, out);
    for (const int row : inspector_.pick_rows(kCheckedSamples)) {
      const auto* const source = static_cast<const std::byte*>(in.slice_rows(from[row], 1).data);
      inspector_.compare_bytes(out.slice_rows(row, 1).data,
                               inspector_.copy<std::byte>({source, in.cols * size_of(in.type)}));
    }
  }

  void soft_cap(Tensor logits, float cap) override {
    inspector_.begin("soft cap", logits);
    const HostRows x = inspector_.copy(logits);
    device_.soft_cap(logits, cap);
    inspector_.compare(logits,
                       [&](int row, int col) { return soft_capped({x.at(row, col)}, cap); });
  }

  void sample(Tensor logits, std::span<const SampleRow> rows, std::span<ScoredToken> out) override {
    inspector_.begin("sampling", logits);
    for (const int row : inspector_.pick(logits.rows, kCheckedSamples)) {
      const HostRows copy(device_, logits.slice_rows(row, 1));
      samples_.emplace_back(SampleCheck(copy.row(0), rows[row], row), &out[row]);
    }
    results_.push_back(out);
    device_.sample(logits, rows, out);
  }

  void end_step() override { device_.end_step(); }

  // The self-test collects each step before it starts the next.
  void collect_step() override {
    device_.collect_step();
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
    device_.take_awaited(tokens);
    inspector_.compare_bytes(tokens.data, std::as_bytes(std::span(expected)));
  }

 private:
  struct Upload {
    const void* to;
    std::vector<std::byte> bytes;
  };

  std::function<const WeightRow&(int output)> weights_of(const Matrix& matrix) const {
    return remembered<int>([&source = inspector_.source_of(matrix), type = activation_type()](
                               int output) { return WeightRow(source, output, type); });
  }

  Inspector::Reference product_of(Tensor in, const Matrix& matrix) const {
    return [weights = weights_of(matrix),
            inputs = remembered<int>([x = inspector_.copy(in)](int row) { return x.row(row); })](
               int row, int col) mutable { return weights(col).times(inputs(row)); };
  }

  // Fills an output with NaN, so that a part that no kernel writes is found wherever it lies.
  void poison(Tensor out) {
    if (out.stride != out.cols) return;
    device_.fill(out.data, size_of(out.type) * out.rows * out.cols, std::byte{0xff});
  }

  void compare_activations(Activation f, int in_cols, Tensor out, const Inspector::Reference& in) {
    inspector_.compare(out, [&](int row, int col) {
      const Bounded gate = activated(f, in(row, col));
      return in_cols > out.cols ? gate * in(row, out.cols + col) : gate;
    });
  }

  void compare_norm(const HostRows& in, const Norm& norm, Tensor out) {
    const HostNorm weights = inspector_.copy(norm);
    auto rows = remembered<int>([&](int row) { return normed(in.row(row), weights); });
    inspector_.compare(out, [&](int row, int col) { return rows(row)[col]; });
  }

  Inspector& inspector_;
  Device& device_;
  std::vector<Upload> uploads_;
  std::vector<std::pair<SampleCheck, const ScoredToken*>> samples_;
  std::vector<std::span<const ScoredToken>> results_;
  std::vector<std::int32_t> last_tokens_;
};

}  // namespace

std::unique_ptr<Device> checked_device(Inspector& inspector) {
  return std::make_unique<CheckedDevice>(inspector);
}

void check_copies(Inspector& inspector, DeviceMemory& memory) {
  constexpr std::size_t kBytes = 48 << 10;
  const Buffer host = memory.pin(2 * kBytes);
  const Buffer device = inspector.device().allocate(2 * kBytes);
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
