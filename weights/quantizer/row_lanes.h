// Sixteen of a matrix's rows side by side, one in each lane. The quantiser works on these, so that
// the compiler vectorises its loops without changing any lane's arithmetic.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "weights/host_tensor.h"

namespace oriel {

inline constexpr int kRowLanes = 16;

struct alignas(64) Lanes {
  float at[kRowLanes];
};

template <typename Make>
Lanes each_lane(const Make& make) {
  Lanes result;
  for (int l = 0; l < kRowLanes; ++l) result.at[l] = make(l);
  return result;
}

inline Lanes operator+(const Lanes& a, const Lanes& b) {
  return each_lane([&](int l) { return a.at[l] + b.at[l]; });
}
inline Lanes operator-(const Lanes& a, const Lanes& b) {
  return each_lane([&](int l) { return a.at[l] - b.at[l]; });
}

template <DType Type>
void read_lanes_of(const HostTensor& part, bool transposed, int first, int rows,
                   std::span<Lanes> to) {
  constexpr std::size_t kSize = size_of(Type);
  constexpr std::size_t kInWord = sizeof(std::uint32_t) / kSize;
  const std::size_t stride = part.stride() * kSize;
  const std::size_t inputs = transposed ? part.rows : part.cols;
  const std::size_t input_step = transposed ? stride : kSize;
  const std::byte* from[kRowLanes];
  for (int l = 0; l < kRowLanes; ++l) {
    from[l] = part.data + (first + std::min(l, rows - 1)) * (transposed ? kSize : stride);
  }
  std::size_t i = 0;
  // Moving whole words halves the scalar work of transposing 16-bit values.
  for (; !transposed && i + kInWord <= inputs; i += kInWord) {
    std::uint32_t words[kRowLanes];
#pragma GCC unroll 16
    for (int l = 0; l < kRowLanes; ++l) std::memcpy(words + l, from[l] + i * kSize, 4);
    for (std::size_t k = 0; k < kInWord; ++k) {
      to[i + k] = each_lane([&](int l) {
        const std::uint32_t bits = words[l] >> 16 * k;
        if constexpr (Type == DType::kBF16) return std::bit_cast<float>(bits << 16);
        return read_float(reinterpret_cast<const std::byte*>(&bits), Type);
      });
    }
  }
  for (; i < inputs; ++i) {
    to[i] = each_lane([&](int l) { return read_float(from[l] + i * input_step, Type); });
  }
  std::ranges::fill(to.subspan(inputs), Lanes{});
}

// Reads `rows` outputs from `first` on. Spare lanes repeat the last, and spare inputs are zero.
inline void read_lanes(const HostTensor& part, bool transposed, int first, int rows,
                       std::span<Lanes> to) {
  if (part.type.values == DType::kBF16) {
    read_lanes_of<DType::kBF16>(part, transposed, first, rows, to);
  } else if (part.type.values == DType::kF16) {
    read_lanes_of<DType::kF16>(part, transposed, first, rows, to);
  } else {
    read_lanes_of<DType::kF32>(part, transposed, first, rows, to);
  }
}

// Returns the calling thread's buffer, resized for this many inputs. Every call reuses it.
inline std::vector<Lanes>& lanes_for(int inputs) {
  thread_local std::vector<Lanes> lanes;
  lanes.resize(inputs);
  return lanes;
}

// Runs `work`, inlined whole, with the widest vectors that the processor has.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
template <typename Work>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] void with_avx512(
    const Work& work) {
  work();
}
template <typename Work>
[[gnu::flatten, gnu::target("avx2")]] void with_avx2(const Work& work) {
  work();
}
template <typename Work>
void vectorized(const Work& work) {
  if (__builtin_cpu_supports("avx512bw")) return with_avx512(work);
  if (__builtin_cpu_supports("avx2")) return with_avx2(work);
  work();
}
#else
template <typename Work>
void vectorized(const Work& work) {
  work();
}
#endif

}  // namespace oriel
