// The reference's numbers. Each is a value, and the most by which a sound kernel's result may
// differ from it. Every bound here follows from a number format, and none is fitted to a kernel.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "compute/device.h"

namespace oriel::self_test {

struct NumberFormat {
  int fraction_bits = 0;
  int least_exponent = 0;  // Of a normal number.
  double largest = 0;

  // The most by which rounding to the nearest changes a normal number, as a share of it.
  [[nodiscard]] double rounding() const { return std::ldexp(1.0, -fraction_bits - 1); }
  // Kernels may flush a result that is smaller than this to zero.
  [[nodiscard]] double negligible() const;
};

NumberFormat format_of(DType type);

// One unit in fp32's last place, as a share of a number. Tensor cores truncate, so an operation is
// allowed a whole unit.
inline constexpr double kFloatStep = 0x1p-23;
// Approximations of exp, tanh and the like are allowed this share of their result.
inline constexpr double kFunctionError = 0x1p-16;

// If either part is not finite, nothing is known of the number, and any result is accepted.
struct Bounded {
  double value = 0;
  double error = 0;

  [[nodiscard]] double largest() const { return std::abs(value) + error; }
  [[nodiscard]] bool is_known() const { return std::isfinite(largest()); }
};

// As fp32 does them.
inline Bounded operator+(Bounded a, Bounded b) {
  const double sum = a.value + b.value;
  return {sum, a.error + b.error + kFloatStep * std::abs(sum)};
}
inline Bounded operator*(Bounded a, Bounded b) {
  const double product = a.value * b.value;
  return {product,
          a.largest() * b.error + a.error * std::abs(b.value) + kFloatStep * std::abs(product)};
}

// A number that a kernel may have put in `type`, rounding in either direction.
Bounded stored(Bounded x, DType type);
// A number that a kernel must have rounded to the nearest in `type`. Unless it was near a tie, the
// result has no error at all. FP8 saturates.
Bounded rounded(Bounded x, DType type);

Bounded sigmoid(Bounded x);
Bounded soft_capped(Bounded x, double cap);
Bounded activated(Activation f, Bounded x);

// A Norm with its weights on the host.
struct HostNorm {
  NormKind kind = NormKind::kRms;
  double epsilon = 0;
  std::vector<float> weight;  // Empty if there is no norm.
  std::vector<float> bias;
};

// What an RMS norm multiplies these values by.
Bounded inverse_rms(std::span<const Bounded> values, double epsilon);
std::vector<Bounded> normed(std::span<const float> values, const HostNorm& norm);

}  // namespace oriel::self_test
