// MXFP4, from the OCP microscaling specification. A block of 32 weights is 16 bytes of e2m1 codes,
// low nibble first. Its scale is in a separate tensor, as one byte s that means 2^(s - 127).
#pragma once

#include <array>

#include "weights/host_tensor.h"

namespace oriel {

inline constexpr int kMxfp4Run = 32;

// The value of code number `index` in a row of e2m1 codes.
inline float e2m1_at(const std::byte* codes, std::size_t index) {
  static constexpr std::array<float, 16> kValues{0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                                 -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  return kValues[std::to_integer<int>(codes[index / 2]) >> index % 2 * 4 & 15];
}

// `cols` is a multiple of kMxfp4Run.
inline HostTensor mxfp4_tensor(const std::byte* codes, const std::byte* scales, std::int64_t rows,
                               int cols) {
  return {codes, kMxfp4Weights, rows, cols, {scales, DType::kF8, cols / kMxfp4Run, 1, kMxfp4Run}};
}

}  // namespace oriel
