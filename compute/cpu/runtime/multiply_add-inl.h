// The inner step of every register tile: sums[v] += vectors[v] * x, for a scalar x in memory.
// Included once for each Highway target.
//
// On x86 it is written as the instructions themselves. Left to itself, GCC moves sums from register
// to register in an unrolled loop, and never lets a multiply-add broadcast its own operand. Both
// cost issue slots, which are the limit whenever a core's other hardware thread is busy.
#if defined(ORIEL_COMPUTE_CPU_MULTIPLY_ADD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_MULTIPLY_ADD_INL_H_
#undef ORIEL_COMPUTE_CPU_MULTIPLY_ADD_INL_H_
#else
#define ORIEL_COMPUTE_CPU_MULTIPLY_ADD_INL_H_
#endif

#include "compute/cpu/runtime/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

// Returns how many of `wanted` steps are worth unrolling on this target.
constexpr int unrolled(int wanted) { return kLanes >= 8 ? wanted : 1; }

// Keeps a pointer in a register of its own. An indexed address would cost an issue slot more.
template <typename T>
HWY_INLINE void advance(T*& pointer, std::ptrdiff_t count) {
  T* next = pointer + count;
  asm("" : "+r"(next));
  pointer = next;
}

#if HWY_TARGET == HWY_AVX3

// With Pairs, each 32 bits are two bf16 numbers, and a sum gains both products (AVX-512 BF16).
template <bool Pairs>
HWY_INLINE Vec plus_product(Vec sum, Vec vector, Vec factor) {
  __m512 raw = sum.raw;  // An operand that is part of an array would keep the array in memory.
  if constexpr (Pairs) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(vector.raw), "v"(factor.raw));
  } else {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(vector.raw), "v"(factor.raw));
  }
  return {raw};
}

template <bool Pairs>
HWY_INLINE Vec plus_product(Vec sum, Vec vector, const float& factor) {
  __m512 raw = sum.raw;
  if constexpr (Pairs) {
    asm volatile("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(raw) : "v"(vector.raw), "m"(factor));
  } else {
    asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(raw) : "v"(vector.raw), "m"(factor));
  }
  return {raw};
}

// Depending on `row`, some of a tile's rows let each multiply-add broadcast `factor` from memory.
// That saves the broadcast instruction, and costs only loads, of which there are enough to spare.
template <bool Pairs = false, int Vectors>
HWY_INLINE void add_scaled(int row, const float& factor, const Vec (&vectors)[Vectors], Vec* sums) {
  if (Vectors <= 2 ? row % 2 == 1 : row % 3 == 2) {
    ORIEL_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] = plus_product<Pairs>(sums[v], vectors[v], factor);
    return;
  }
  __m512 x;
  asm volatile("vbroadcastss %1, %0" : "=v"(x) : "m"(factor));
  ORIEL_UNROLL
  for (int v = 0; v < Vectors; ++v) sums[v] = plus_product<Pairs>(sums[v], vectors[v], Vec{x});
}

// Rounds the 16 numbers in `from` to the nearest bf16, and stores them as 8 pairs (AVX-512 BF16).
HWY_INLINE void store_pairs(Vec from, float* to) {
  __m256 pairs;
  asm("vcvtneps2bf16 %1, %0" : "=v"(pairs) : "v"(from.raw));
  _mm256_storeu_ps(to, pairs);
}

#else

template <bool Pairs = false, int Vectors>
HWY_INLINE void add_scaled(int /*row*/, const float& factor, const Vec (&vectors)[Vectors],
                           Vec* sums) {
  static_assert(!Pairs);
#if HWY_TARGET == HWY_AVX2
  __m256 x;  // GCC would keep it for the row's next vectors, and spill a sum to make room.
  asm volatile("vbroadcastss %1, %0" : "=x"(x) : "m"(factor));
  ORIEL_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    __m256 raw = sums[v].raw;
    const __m256 vector = vectors[v].raw;
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(raw) : "x"(vector), "x"(x));
    sums[v] = Vec{raw};
  }
#else
  const Vec x = splat(factor);
  ORIEL_UNROLL
  for (int v = 0; v < Vectors; ++v) sums[v] = hn::MulAdd(x, vectors[v], sums[v]);
#endif
}

#endif

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
