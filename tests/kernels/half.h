// The 16-bit types on the host, rounding to nearest even as a GPU does.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "compute/tensor.h"

namespace oriel {

inline float from_half(DType type, std::uint16_t bits) {
  if (type == DType::kBF16) return std::bit_cast<float>(std::uint32_t{bits} << 16);
  const std::uint32_t rest = bits & 0x7fffU;
  const float magnitude = rest < 0x400    ? static_cast<float>(rest) * 0x1p-24F
                          : rest < 0x7c00 ? std::bit_cast<float>((rest << 13) + (112U << 23))
                                          : std::bit_cast<float>(rest << 13 | 0x7f800000U);
  return bits >= 0x8000 ? -magnitude : magnitude;
}

inline std::uint16_t to_half(DType type, float value) {
  if (std::isnan(value)) return 0x7fff;
  const auto shortened = [](std::uint32_t bits, int by) {
    return (bits + (1U << (by - 1)) - 1 + (bits >> by & 1)) >> by;
  };
  if (type == DType::kBF16) return shortened(std::bit_cast<std::uint32_t>(value), 16);
  const float magnitude = std::fabs(value);
  const std::uint32_t rest =
      magnitude < 0x1p-14F ? static_cast<std::uint32_t>(std::lrint(magnitude * 0x1p24F))
      : magnitude < 65520  ? shortened(std::bit_cast<std::uint32_t>(magnitude) - (112U << 23), 13)
                           : 0x7c00;
  return rest | (std::signbit(value) ? 0x8000 : 0);
}

inline float rounded(DType type, float value) {
  return type == DType::kF32 ? value : from_half(type, to_half(type, value));
}

inline float read_number(DType type, const std::byte* from) {
  float value = 0;
  std::uint16_t bits = 0;
  if (type == DType::kF32) {
    std::memcpy(&value, from, sizeof value);
    return value;
  }
  std::memcpy(&bits, from, sizeof bits);
  return from_half(type, bits);
}

inline void write_number(DType type, float value, std::byte* to) {
  if (type == DType::kF32) {
    std::memcpy(to, &value, sizeof value);
    return;
  }
  const std::uint16_t bits = to_half(type, value);
  std::memcpy(to, &bits, sizeof bits);
}

}  // namespace oriel
