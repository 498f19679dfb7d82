// The cache's FP8 format: a sign, four bits of exponent and three of fraction. Both back ends round
// with this, since sm_80 has no instruction for it.
#pragma once

#include <bit>
#include <cstdint>

namespace oriel {

// Rounds to the nearest, and ties to even. Magnitudes past 448, infinity and NaN all give 448.
constexpr std::uint8_t to_e4m3(float value) {
  constexpr std::uint32_t kLargest = 0x43e00000;         // 448
  constexpr std::uint32_t kSmallestNormal = 0x3c800000;  // 2^-6
  constexpr float kSubnormalRounder = 0x1p14F;           // Its last bit is worth 2^-9.
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t size = (bits & 0x7fffffff) < kLargest ? bits & 0x7fffffff : kLargest;
  const std::uint32_t code =
      size < kSmallestNormal
          ? std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + kSubnormalRounder)
          : (size - (120U << 23) + 0x7ffff + (size >> 20 & 1)) >> 20;
  return static_cast<std::uint8_t>((bits >> 24 & 0x80) | (code & 0x7f));
}

}  // namespace oriel
