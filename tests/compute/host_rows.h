// Rows of fp32 in host memory for the CPU kernels' tests, and the ways of comparing them.
#pragma once

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "compute/device.h"

namespace oriel {

// NaN lies between the rows, so that a kernel that reads or writes past a row's end is found out.
// Nothing follows the last row, so that AddressSanitizer guards it.
class HostRows {
 public:
  HostRows(int rows, int cols)
      : rows_(rows), cols_(cols), values_(rows * (cols + kGap) - kGap, std::nanf("")) {}

  // Uniform in [-size, size].
  HostRows(int rows, int cols, std::mt19937& random, float size = 1) : HostRows(rows, cols) {
    for (int r = 0; r < rows; ++r) {
      float* const to = row(r);
      for (int c = 0; c < cols; ++c) to[c] = size * (static_cast<float>(random()) * 0x1p-31F - 1);
    }
  }

  [[nodiscard]] float* row(int r) { return values_.data() + r * (cols_ + kGap); }
  [[nodiscard]] const float* row(int r) const { return values_.data() + r * (cols_ + kGap); }
  [[nodiscard]] Tensor tensor() {
    return {values_.data(), DType::kF32, rows_, cols_, cols_ + kGap};
  }
  [[nodiscard]] DeviceSpan<const float> span() const { return {values_.data(), values_.size()}; }

  [[nodiscard]] bool same_bits(const HostRows& other) const {
    return values_.size() == other.values_.size() &&
           std::memcmp(values_.data(), other.values_.data(), values_.size() * sizeof(float)) == 0;
  }

  // The largest error, where that of a value beyond 1 is relative. It is infinite if a value is NaN
  // or a gap was written.
  template <typename Expected>
  [[nodiscard]] double error_from(const Expected& expected) const {
    double worst = 0;
    for (int r = 0; r < rows_; ++r) {
      for (int c = 0; c < cols_; ++c) {
        const double wanted = expected(r, c);
        const double error = std::abs(row(r)[c] - wanted) / std::fmax(1, std::abs(wanted));
        if (std::isnan(error)) return INFINITY;
        worst = std::fmax(worst, error);
      }
      for (int c = cols_; r + 1 < rows_ && c < cols_ + kGap; ++c) {
        if (!std::isnan(row(r)[c])) return INFINITY;
      }
    }
    return worst;
  }

 private:
  static constexpr int kGap = 3;

  int rows_;
  int cols_;
  std::vector<float> values_;
};

}  // namespace oriel
