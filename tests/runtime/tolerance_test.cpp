// The self-test's bounds must hold for every sound way of computing, and still exclude a wrong one.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "attention/e4m3.h"
#include "runtime/self_test/weight_row.h"
#include "tests/kernels/half.h"
#include "tests/support/catch.h"
#include "weights/dtype.h"

namespace oriel::self_test {
namespace {

float in_type(DType type, float value) {
  std::byte bytes[sizeof(float)] = {};
  write_number(type, value, bytes);
  return read_float(bytes, type);
}

// As a tensor core adds: towards zero.
float truncated_sum(std::span<const double> terms) {
  float sum = 0;
  for (const double term : terms) {
    const double exact = sum + term;
    sum = static_cast<float>(exact);
    if (std::abs(sum) > std::abs(exact)) sum = std::nextafter(sum, 0.0F);
  }
  return sum;
}

float pairwise_sum(std::span<const double> terms) {
  if (terms.size() == 1) return static_cast<float>(terms[0]);
  return pairwise_sum(terms.first(terms.size() / 2)) +
         pairwise_sum(terms.subspan(terms.size() / 2));
}

// An fp32 checkpoint's row, with inputs in bf16. A few of each are `outlier` times the rest.
struct RandomProduct {
  RandomProduct(int size, float outlier, unsigned seed) : weights(size), in(size) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    for (int i = 0; i < size; ++i) {
      weights[i] = 0.02F * normal(random) * (random() % 1000 == 0 ? outlier : 1);
      in[i] = in_type(DType::kBF16, normal(random) * (random() % 1000 == 0 ? outlier : 1));
    }
  }

  // With `activations` in bf16 a GPU rounds these weights. In fp32 they are used as they are.
  [[nodiscard]] Bounded expected(DType activations) const {
    const HostTensor row{reinterpret_cast<const std::byte*>(weights.data()), DType::kF32, 1,
                         std::ssize(weights)};
    return WeightRow(LinearWeights{.parts = {row}}, 0, activations).times(in);
  }

  [[nodiscard]] std::vector<double> terms(DType activations) const {
    std::vector<double> all(in.size());
    for (std::size_t i = 0; i < in.size(); ++i) {
      all[i] = double{in_type(activations, weights[i])} * in[i];
    }
    return all;
  }

  std::vector<float> weights;
  std::vector<float> in;
};

bool holds(Bounded expected, float found) {
  return std::abs(found - expected.value) <= expected.error;
}

TEST_CASE("A product's bound holds in any order of summing, with truncation and outliers") {
  for (const DType activations : {DType::kF32, DType::kBF16}) {
    for (const int size : {64, 2880, 28672}) {
      for (unsigned seed = 0; seed < 9; ++seed) {
        const RandomProduct product(size, std::pow(100.0F, static_cast<float>(seed % 3)), seed);
        const Bounded expected = product.expected(activations);
        std::vector<double> terms = product.terms(activations);
        CHECK(holds(expected, truncated_sum(terms)));
        CHECK(holds(expected, pairwise_sum(terms)));
        // The worst order: every term of one sign comes first, the largest at the start.
        std::ranges::sort(terms, std::greater());
        CHECK(holds(expected, truncated_sum(terms)));
      }
    }
  }
}

TEST_CASE("At a real width, most products that lose one instruction's inputs are out of bounds") {
  constexpr int kTries = 48;  // The outputs that the self-test compares in one row.
  int caught = 0;
  for (unsigned seed = 0; seed < kTries; ++seed) {
    const RandomProduct product(2880, 1, seed);
    const std::vector<double> terms = product.terms(DType::kF32);
    const float found = in_type(DType::kBF16, pairwise_sum(std::span(terms).subspan(16)));
    caught += holds(stored(product.expected(DType::kF32), DType::kBF16), found) ? 0 : 1;
  }
  CHECK(caught > kTries / 2);
}

TEST_CASE("A value that must be rounded to the nearest has no error, unless it is near a tie") {
  std::mt19937 random(1);
  for (int i = 0; i < 2000; ++i) {
    const float x = std::ldexp(std::normal_distribution<float>()(random), i % 24 - 14);
    const std::byte code{to_e4m3(x)};
    CHECK(rounded({x}, DType::kF8).value == read_float(&code, DType::kF8));
    CHECK(rounded({x}, DType::kF16).value == in_type(DType::kF16, x));
    CHECK(rounded({x}, DType::kBF16).value == in_type(DType::kBF16, x));
  }
  CHECK(rounded({1.05, 1e-6}, DType::kF8).error == 0);
  const Bounded tie = rounded({1.0625, 1e-6}, DType::kF8);
  CHECK((holds(tie, 1) && holds(tie, 1.125F) && !holds(tie, 1.25F)));
}

TEST_CASE("A value that may have overflowed f16 is not held against the device") {
  CHECK(stored({60000}, DType::kF16).is_known());
  CHECK_FALSE(stored({65500}, DType::kF16).is_known());
  CHECK(stored({65500}, DType::kBF16).is_known());
}

}  // namespace
}  // namespace oriel::self_test
