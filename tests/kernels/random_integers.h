// Integer weights as a checkpoint might hold them, each computed from its place when it is wanted.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "compute/noise.h"
#include "tests/kernels/trial.h"
#include "weights/integer_rows.h"

namespace oriel::checks {

class RandomIntegers final : public StoredIntegers {
 public:
  // Matrices with the same `order_seed` have the same order of inputs, and with 0 they have none.
  RandomIntegers(std::uint64_t seed, IntegerFormat format, int inputs, unsigned order_seed = 0)
      : seed_(mix_bits(seed)),
        format_(format),
        inputs_(inputs),
        order_(order_seed > 0 ? inputs : 0) {
    std::iota(order_.begin(), order_.end(), 0);
    std::shuffle(order_.begin(), order_.end(), std::minstd_rand(order_seed));
  }

  [[nodiscard]] HostTensor tensor(int first_output, int outputs) const {
    return {.type = format_,
            .rows = outputs,
            .cols = inputs_,
            .scales = {.first_row = first_output},
            .stored = std::make_shared<RandomIntegers>(*this)};
  }

  // By input.
  [[nodiscard]] Numbers weights(int output) const {
    IntegerRows row;
    row.resize(1, inputs_, format_);
    read(output, row);
    Numbers values(inputs_);
    for (int i = 0; i < inputs_; ++i) {
      const int group = format_.group > 0 ? i / format_.group : 0;
      values[order_.empty() ? i : order_[i]] =
          row.scales[group] * static_cast<float>(row.codes[i] - row.zeros[group]);
    }
    return values;
  }

  // Codes and zeros take every value. Scales have either sign, and differ by up to 16 times.
  void read(int first_output, IntegerRows& out) const override {
    const int range = 1 << format_.bits;
    const float typical = 2 / (static_cast<float>(range) * std::sqrt(static_cast<float>(inputs_)));
    for (std::size_t i = 0; i < out.codes.size(); ++i) {
      out.codes[i] = noise(std::size_t{1} * first_output * inputs_ + i) & (range - 1);
    }
    for (std::size_t i = 0; i < out.scales.size(); ++i) {
      const std::uint64_t bits = noise(~(std::size_t{1} * first_output * out.groups + i));
      const float size = typical * std::exp2(static_cast<float>(bits >> 8 & 1023) / 256 - 3);
      out.scales[i] = rounded(format_.scale_type, bits >> 63 != 0 ? -size : size);
      out.zeros[i] = format_.symmetric ? range / 2 : bits & (range - 1);
    }
  }

  [[nodiscard]] std::span<const std::int32_t> order() const override { return order_; }

  // As if a weight had the type of its scale.
  void release(int /*first_output*/, int count, const Consumed& consumed) const override {
    const std::vector<std::byte> row(inputs_ * size_of(format_.scale_type));
    for (int i = 0; i < count; ++i) consumed(row);
  }

 private:
  [[nodiscard]] std::uint64_t noise(std::uint64_t place) const {
    return mix_bits(seed_ + place * kNoiseStride);
  }

  std::uint64_t seed_;
  IntegerFormat format_;
  int inputs_;
  std::vector<std::int32_t> order_;
};

}  // namespace oriel::checks
