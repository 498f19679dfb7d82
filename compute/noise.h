// Counter-based sampling noise: a pure function of the seed, the choice, the position and the
// token id, so that no draw depends on the batch or on earlier draws. Shared by every device.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define ORIEL_HOST_DEVICE __host__ __device__
#else
#define ORIEL_HOST_DEVICE
#endif

namespace oriel {

// The SplitMix64 finaliser: a bijection in which every input bit reaches every output bit.
ORIEL_HOST_DEVICE constexpr std::uint64_t mix_bits(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

inline constexpr std::uint64_t kNoiseStride = 0x9e3779b97f4a7c15ULL;

// Returns the key from which all the tokens of one row draw their noise.
ORIEL_HOST_DEVICE constexpr std::uint64_t noise_key(std::uint64_t seed, std::uint32_t choice,
                                                    std::int32_t position) {
  const std::uint64_t counter = std::uint64_t{choice} << 32 | static_cast<std::uint32_t>(position);
  return mix_bits(mix_bits(seed + kNoiseStride) + counter * kNoiseStride);
}

// Uniform in [0, 2^31).
ORIEL_HOST_DEVICE constexpr std::int32_t noise_bits(std::uint64_t key, std::int32_t token) {
  return static_cast<std::int32_t>(
      mix_bits(key + static_cast<std::uint64_t>(token) * kNoiseStride) >> 33);
}

// Uniform in (0, 1). It is dense near 0, where the Gumbel draw is large: otherwise the unlikeliest
// tokens of a large vocabulary would win too often or never.
ORIEL_HOST_DEVICE inline float uniform_noise(std::uint64_t key, std::int32_t token) {
  return fminf((static_cast<float>(noise_bits(key, token)) + 0.5F) * 0x1p-31F, 1 - 0x1p-24F);
}

ORIEL_HOST_DEVICE inline float gumbel_noise(std::uint64_t key, std::int32_t token) {
  return -logf(-log1pf(-uniform_noise(key, token)));
}

}  // namespace oriel
