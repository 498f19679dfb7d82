// Reads a checkpoint's values, of any type and at any alignment, exactly.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "compute/tensor.h"

namespace oriel {

inline float read_float(const std::byte* from, DType type) {
  if (type == DType::kF32) {
    float value = 0;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
  if (type == DType::kF8) {
    // Without its scale. The code for NaN, which no weight has, reads as 480, as in the kernels.
    const auto code = std::to_integer<std::uint32_t>(*from);
    return std::bit_cast<float>((code & 0x80U) << 24 | (code & 0x7FU) << 20) * 0x1p120F;
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, from, sizeof bits);
  if (type == DType::kBF16) return std::bit_cast<float>(std::uint32_t{bits} << 16);

  // Moved into an fp32's fields, an f16 is too small by the difference of the exponent biases.
  const std::uint32_t fields = (bits & 0x7FFFU) << 13;
  const float size = (bits & 0x7C00U) == 0x7C00U ? std::bit_cast<float>(fields | 0x7F800000U)
                                                 : std::bit_cast<float>(fields) * 0x1p112F;
  return (bits & 0x8000U) != 0 ? -size : size;
}

// All of a tensor that has no gaps, or nothing if it has no data.
inline std::vector<float> read_floats(const HostTensor& tensor) {
  std::vector<float> values(tensor.data != nullptr ? tensor.rows * tensor.cols : 0);
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = read_float(tensor.data + i * size_of(tensor.type), tensor.type);
  }
  return values;
}

}  // namespace oriel
