// Integer weights on the CPU against plain fp64 sums, on every instruction set at hand.
#include <algorithm>
#include <array>

#include "compute/cpu/cpu_device.h"
#include "compute/cpu/experts/cpu_experts.h"
#include "compute/cpu/matmul/integer_matrix.h"
#include "config/error.h"
#include "tests/compute/each_isa.h"
#include "tests/compute/host_rows.h"
#include "tests/compute/random_experts.h"
#include "tests/support/catch.h"

namespace oriel::cpu {
namespace {

class RandomIntegers final : public StoredIntegers {
 public:
  RandomIntegers(IntegerFormat format, int outputs, int inputs, bool shuffled) : format_(format) {
    std::mt19937 random(inputs);
    all_.resize(outputs, inputs, format);
    for (std::uint8_t& code : all_.codes) code = random() % (1 << format.bits);
    // The first two rows are the worst for any sum in 16 bits.
    std::fill_n(all_.codes.begin(), inputs, 0);
    std::fill_n(all_.codes.begin() + inputs, inputs, (1 << format.bits) - 1);
    for (float& scale : all_.scales)
      scale = std::ldexp(static_cast<int>(random() % 200) - 50, -10 - format.bits);
    for (std::uint8_t& zero : all_.zeros)
      zero = format.symmetric ? 1 << (format.bits - 1) : random() % (1 << format.bits);
    order_.resize(shuffled ? inputs : 0);
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::shuffle(order_, random);
  }

  void read(int first_output, IntegerRows& out) const override {
    std::copy_n(&all_.codes[first_output * all_.inputs], out.codes.size(), out.codes.begin());
    std::copy_n(&all_.scales[first_output * all_.groups], out.scales.size(), out.scales.begin());
    std::copy_n(&all_.zeros[first_output * all_.groups], out.zeros.size(), out.zeros.begin());
  }
  [[nodiscard]] std::span<const std::int32_t> order() const override { return order_; }
  void release(int /*first_output*/, int /*count*/, const Consumed& /*consumed*/) const override {}

  [[nodiscard]] int input_at(int place) const { return order_.empty() ? place : order_[place]; }
  [[nodiscard]] double times(int output, const float* in) const {
    double sum = 0;
    for (int i = 0; i < all_.inputs; ++i) {
      const int group = output * all_.groups + (format_.group == 0 ? 0 : i / format_.group);
      const int steps = all_.codes[output * all_.inputs + i] - all_.zeros[group];
      sum += double{all_.scales[group]} * steps * in[input_at(i)];
    }
    return sum;
  }

 private:
  IntegerFormat format_;
  IntegerRows all_;
  std::vector<std::int32_t> order_;
};

// Normal weights whose columns differ in size and mean, as a trained model's do.
struct FloatWeights {
  FloatWeights(int outputs, int input_count, bool is_transposed)
      : inputs(input_count),
        transposed(is_transposed),
        values(outputs * inputs),
        tensor{std::as_bytes(std::span(values)).data(), DType::kF32, transposed ? inputs : outputs,
               transposed ? outputs : inputs} {
    std::mt19937 random(outputs);
    std::normal_distribution<float> normal(0, 0.02F);
    for (int i = 0; i < outputs * inputs; ++i) {
      const int input = transposed ? i / outputs : i % inputs;
      values[i] = normal(random) * (input % 7 == 0 ? 2.0F : 1.0F) + (input % 5 == 0 ? 0.02F : 0.0F);
    }
  }

  [[nodiscard]] double at(int output, int input) const {
    return values[transposed ? input * tensor.cols + output : output * inputs + input];
  }
  [[nodiscard]] HostTensor as(IntegerFormat format) const {
    HostTensor part = tensor;
    if (format.bits != 0) part.type = {part.type.values, format};
    return part;
  }

  int inputs;
  bool transposed;
  std::vector<float> values;
  HostTensor tensor;
};

HostRows product_of(Device& device, Tensor in, const Matrix& matrix) {
  HostRows out(in.rows, matrix.outputs());
  device.ops().matmul(in, matrix, out.tensor());
  return out;
}

// The error's root mean square over that of what is wanted.
template <typename Got, typename Wanted>
double relative_error(int rows, int cols, const Got& got, const Wanted& wanted) {
  double errors = 0;
  double squares = 0;
  for (int i = 0; i < rows * cols; ++i) {
    const double value = wanted(i / cols, i % cols);
    errors += std::pow(got(i / cols, i % cols) - value, 2);
    squares += value * value;
  }
  return std::sqrt(errors / squares);
}

constexpr std::array<IntegerFormat, 7> kStoredFormats{{{4, 128, false, DType::kF16},
                                                       {4, 32, true, DType::kBF16},
                                                       {4, 0, false, DType::kF32},
                                                       {5, 64, false, DType::kBF16},
                                                       {6, 64, true, DType::kF16},
                                                       {8, 96, false, DType::kF16},
                                                       {8, 0, true, DType::kF32}}};

TEST_CASE("a checkpoint's integers are multiplied exactly by activations that 8 bits hold") {
  constexpr int kOutputs = 67;
  constexpr int kInputs = 1099;
  for (const IntegerFormat format : kStoredFormats) {
    const auto stored =
        std::make_shared<RandomIntegers>(format, kOutputs, kInputs, format.group == 128);
    const HostTensor part{.type = format, .rows = kOutputs, .cols = kInputs, .stored = stored};
    std::mt19937 random(1);
    HostRows bias(1, kOutputs, random);
    HostRows in(7, kInputs);
    HostRows wanted(7, kOutputs);
    for (int r = 0; r < 7; ++r) {
      for (int i = 0; i < kInputs; ++i) {
        const int code = i % 32 == 0 ? 127 : i % 32 == 1 ? 0 : static_cast<int>(random() % 41) - 20;
        in.row(r)[stored->input_at(i)] = std::ldexp(code, i / 64 % 3 - 7);
      }
      for (int c = 0; c < kOutputs; ++c)
        wanted.row(r)[c] = stored->times(c, in.row(r)) + bias.row(0)[c];
    }
    on_each_isa([&](Device& device) {
      const auto matrix = device.ops().load_matrix({{&part, 1}, false, {bias.row(0), kOutputs}});
      for (const int rows : {1, 2, 7}) {
        CAPTURE(format.bits, format.group, rows);
        CHECK(product_of(device, in.tensor().slice_rows(0, rows), *matrix)
                  .error_from([&](int r, int c) { return wanted.row(r)[c]; }) < 1e-5);
      }
    });
  }
}

TEST_CASE("the largest codes times the largest activations overflow no sum") {
  for (const IntegerFormat format : kStoredFormats) {
    const auto stored = std::make_shared<RandomIntegers>(format, 2, 64, false);
    const HostTensor part{.type = format, .rows = 2, .cols = 64, .stored = stored};
    HostRows in(4, 64);
    for (int i = 0; i < 4 * 64; ++i)
      in.row(i / 64)[i % 64] = i < 64 ? 3.0F : i < 128 || i % 4 / 2 == i / 64 % 2 ? -3.0F : 0.0F;
    on_each_isa([&](Device& device) {
      CAPTURE(format.bits, format.group);
      const HostRows out = product_of(device, in.tensor(), *device.ops().load_matrix({{&part, 1}}));
      CHECK(out.error_from([&](int r, int c) { return stored->times(c, in.row(r)); }) < 0.02);
    });
  }
}

// An even grid of 4, 5 and 6 bits at its best misses normal values by 10.7%, 5.9% and 3.2%.
TEST_CASE("weights quantised at load are as near as their bits allow, in products and as a table") {
  constexpr int kOutputs = 83;
  constexpr int kInputs = 371;
  std::mt19937 random(2);
  HostRows in(5, kInputs, random);
  const std::array<std::int32_t, 5> ids{82, 0, 17, 64, 63};
  for (const auto& format : {std::pair{4, 0.105}, {5, 0.056}, {6, 0.029}, {8, 0.011}}) {
    const FloatWeights weights(kOutputs, kInputs, format.first % 2 == 1);
    const HostTensor part = weights.as(rotated_format(format.first));
    const auto sum = [&](int r, int c) {
      double total = 0;
      for (int i = 0; i < kInputs; ++i) total += weights.at(c, i) * in.row(r)[i];
      return total;
    };
    on_each_isa([&](Device& device) {
      CAPTURE(format.first);
      const auto matrix = device.ops().load_matrix({{&part, 1}, weights.transposed});
      const HostRows out = product_of(device, in.tensor(), *matrix);
      CHECK(relative_error(
                5, kOutputs, [&](int r, int c) { return out.row(r)[c]; }, sum) <
            1.15 * format.second);
      HostRows rows(5, kInputs);
      device.ops().embed(*matrix, {ids.data(), ids.size()}, 2, false, rows.tensor());
      CHECK(relative_error(
                5, kInputs, [&](int r, int c) { return rows.row(r)[c]; },
                [&](int r, int c) { return 2 * weights.at(ids[r], c); }) < format.second);
    });
  }
}

TEST_CASE("the plain quantiser comes near, and nearer for inputs that are said to be large") {
  const FloatWeights weights(37, 203, false);
  std::vector<float> sizes(203, 1);
  for (int i = 0; i < 203; i += 29) sizes[i] = 30;
  const auto error = [&](IntegerFormat format, std::span<const float> hint, int stride) {
    IntegerRows out;
    read_integers({.input_sizes = hint}, weights.as(format), 3, 34, out);
    const auto got = [&](int r, int c) {
      const int group = r * out.groups + c * stride / format.group;
      return out.scales[group] *
             static_cast<double>(out.codes[r * 203 + c * stride] - out.zeros[group]);
    };
    return relative_error(34, 203 / stride, got,
                          [&](int r, int c) { return weights.at(3 + r, c * stride); });
  };
  CHECK(error({4, 32}, {}, 1) < 0.085);
  CHECK(error({8, 64, true}, {}, 1) < 0.007);
  CHECK(error({4, 64}, sizes, 29) < 0.8 * error({4, 64}, {}, 29));
}

TEST_CASE("a row of an integer product has the same bits in any batch, and NaN stays in its row") {
  constexpr int kRows = 185;
  constexpr int kInputs = 390;
  const FloatWeights weights(9, kInputs, false);
  const IntegerFormat awq = kStoredFormats[0];
  const std::array parts{
      weights.as(rotated_format(4)),
      weights.as(rotated_format(4)),
      weights.tensor,
      weights.as(rotated_format(5)),
      weights.as(rotated_format(6)),
      weights.as(rotated_format(8)),
      HostTensor{.type = awq,
                 .rows = 5,
                 .cols = kInputs,
                 .stored = std::make_shared<RandomIntegers>(awq, 5, kInputs, true)}};
  std::mt19937 random(3);
  HostRows in(kRows, kInputs, random);
  in.row(20)[389] = std::nanf("");
  in.row(21)[7] = INFINITY;
  std::fill_n(in.row(3), kInputs, 0.0F);
  for (const Isa isa : available_isas()) {
    CAPTURE(display_name(isa));
    const auto several = make_device(isa, std::make_shared<ThreadPool>(3));
    const auto one = make_device(isa, std::make_shared<ThreadPool>(1));
    const HostRows all = product_of(*several, in.tensor(), *several->ops().load_matrix({parts}));
    const auto matrix = one->ops().load_matrix({parts});
    for (const int r : {3, 19, 20, 21, 22}) {
      const auto finite =
          std::count_if(all.row(r), all.row(r) + 59, [](float x) { return std::isfinite(x); });
      CHECK(finite == (r == 20 || r == 21 ? 0 : 59));
    }
    for (int rows = 1; rows <= 13; ++rows) {
      CAPTURE(rows);
      const HostRows some = product_of(*one, in.tensor().slice_rows(kRows - rows, rows), *matrix);
      CHECK(some.error_from([&](int r, int c) { return all.row(kRows - rows + r)[c]; }) == 0);
    }
  }
}

TEST_CASE("a matrix with no outputs or with uneven parts is refused, in floats and in integers") {
  const auto device = make_device(default_isa(), std::make_shared<ThreadPool>(1));
  const FloatWeights wide(2, 128, false);
  const FloatWeights narrow(2, 64, false);
  for (const IntegerFormat format : {IntegerFormat{}, rotated_format(4)}) {
    const std::array uneven{wide.as(format), narrow.as(format)};
    CHECK_THROWS_AS(device->ops().load_matrix({uneven}), BrokenInvariant);
    HostTensor none = wide.as(format);
    none.rows = 0;
    CHECK_THROWS_WITH(device->ops().load_matrix({{&none, 1}}),
                      ContainsSubstring("a dimension of 0"));
  }
}

TEST_CASE("the processor's dot instruction changes no bit") {
  const Isa isa = default_isa();
  if (!has_dot_instruction(isa)) {
    WARN("skipped: this processor has neither VNNI nor sdot");
    return;
  }
  const FloatWeights weights(70, 390, false);
  std::mt19937 random(4);
  HostRows in(6, 390, random);
  ThreadPool pool(1);
  WeightArena arena;
  const auto scratch = std::make_unique<IntegerScratch>();
  for (const int bits : {4, 5, 6, 8}) {
    const HostTensor part = weights.as(rotated_format(bits));
    for (int rows = 1; rows <= 6; ++rows) {
      const auto product = [&](bool fused) {
        const IntegerKernel& kernel = integer_kernel(isa, fused);
        const IntegerSection section({{&part, 1}}, kernel.width, arena, pool);
        std::vector<std::byte> bytes(rows * section.shape().row_bytes());
        const PreparedRows quantized{bytes.data(), section.shape().row_bytes(), rows};
        for (int r = 0; r < rows; ++r) kernel.quantize(in.row(r), section, quantized.row(r));
        HostRows out(rows, 70);
        kernel.multiply(quantized, section, {0, 70}, out.tensor(), *scratch);
        return out;
      };
      CHECK(product(true).same_bits(product(false)));
    }
  }
}

TEST_CASE("experts quantised at load are near their definition, with the same bits alone") {
  for (const bool interleaved : {false, true}) {
    const ExpertsShape shape{
        3, 2, 70, 75, {DType::kBF16, rotated_format(8)}, {DType::kBF16, rotated_format(6)}};
    RandomExperts layer({.shape = shape, .interleaved = interleaved}, interleaved, false,
                        interleaved);
    for (ExpertWeights& expert : layer.source().experts) {
      for (HostTensor& part : expert.gate_up.parts) part.type = shape.gate_up;
      for (HostTensor& part : expert.down.parts) part.type = shape.down;
    }
    std::mt19937 random(5);
    HostRows in(20, 70, random);
    HostRows logits(20, 3, random, 3);
    std::vector<std::vector<double>> wanted(20);
    for (int r = 0; r < 20; ++r) wanted[r] = layer.expected(in.row(r), logits.row(r));
    for (const Isa isa : available_isas()) {
      CAPTURE(display_name(isa), interleaved);
      const auto experts = make_experts(isa, std::make_shared<ThreadPool>(3),
                                        {.shape = shape, .layers = 1, .max_rows = 20});
      experts->load_layer(layer.source());
      HostRows all(20, 70);
      experts->apply(0, in.tensor(), logits.tensor(), all.tensor());
      CHECK(relative_error(
                20, 70, [&](int r, int c) { return all.row(r)[c]; },
                [&](int r, int c) { return wanted[r][c]; }) < 0.045);
      HostRows alone(1, 70);
      experts->apply(0, in.tensor().slice_rows(9, 1), logits.tensor().slice_rows(9, 1),
                     alone.tensor());
      CHECK(alone.error_from([&](int /*r*/, int c) { return all.row(9)[c]; }) == 0);
    }
  }
}

}  // namespace
}  // namespace oriel::cpu
