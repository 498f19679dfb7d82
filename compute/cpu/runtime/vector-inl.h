// Vectors of fp32, and the functions on them that the kernels share. Each lane's result depends on
// that lane alone, and a NaN stays a NaN. Included once for each Highway target.
#if defined(ORIEL_COMPUTE_CPU_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_VECTOR_INL_H_
#undef ORIEL_COMPUTE_CPU_VECTOR_INL_H_
#else
#define ORIEL_COMPUTE_CPU_VECTOR_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "compute/cpu/runtime/prefetch.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define ORIEL_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;
using Vec = hn::Vec<Floats>;

inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));
inline constexpr int kRegisters =
    HWY_TARGET == HWY_AVX3 || HWY_TARGET == ORIEL_NEON_TARGET ? 32 : 16;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Whether this is AVX-512 on AMD's Zen, where two choices differ from those that suit Intel's.
inline bool is_wide_zen() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_is("amd") != 0;
#else
  return false;
#endif
}

// Whether a matmul should prefetch its weights as read once, which on Zen 5 reads a tenth faster.
// More rows gain nothing, and a model with narrow matrices may fit in a server's last-level caches.
inline constexpr int kStreamingRows = HWY_TARGET == HWY_AVX3 ? 2 : 0;
inline bool streams(int rows, int inputs, int outputs) {
  return rows <= kStreamingRows && std::min(inputs, outputs) >= 1024 && is_wide_zen();
}

HWY_INLINE Vec splat(float x) { return hn::Set(Floats(), x); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vec v, float* to) { hn::StoreU(v, Floats(), to); }
HWY_INLINE float sum_of_lanes(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
HWY_INLINE float max_of_lanes(Vec v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }

HWY_INLINE Vec load_f16(const std::uint16_t* from) {
  return hn::PromoteTo(Floats(),
                       hn::LoadU(Halves(), reinterpret_cast<const hwy::float16_t*>(from)));
}

// An FP8 code whose fields are shifted into an f16 reads as its value / 256, subnormal or not.
HWY_INLINE Vec load_e4m3_over_256(const std::int8_t* from) {
  const hn::Rebind<std::int8_t, Floats> bytes;
  const hn::Rebind<std::int16_t, Floats> shorts;
  const auto without_second_sign = hn::Set(shorts, static_cast<std::int16_t>(0xBF80));
  const auto moved = hn::ShiftLeft<7>(hn::PromoteTo(shorts, hn::LoadU(bytes, from)));
  return hn::PromoteTo(Floats(), hn::BitCast(Halves(), hn::And(moved, without_second_sign)));
}

// Touches no more than `count` elements; lanes past them hold `padding`.
HWY_INLINE Vec load_up_to(const float* from, int count, float padding = 0) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
  float lanes[kLanes];
  store(splat(padding), lanes);
  std::memcpy(lanes, from, std::max(count, 0) * sizeof(float));
  return load(lanes);
}

HWY_INLINE void store_up_to(Vec v, float* to, int count) {
  if (HWY_LIKELY(count >= kLanes)) return store(v, to);
  float lanes[kLanes];
  store(v, lanes);
  std::memcpy(to, lanes, std::max(count, 0) * sizeof(float));
}

// e^x for x <= 0, within 3e-7 of its value. It is exactly 1 at 0, and exactly 0 below -80, which
// keeps slow subnormal numbers out of the sums that follow.
HWY_INLINE Vec exp_nonpositive(Vec x) {
  // Adding 1.5 * 2^23 rounds to an integer n, and leaves the exponent of 2^n in the low bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Vec n = hn::Sub(shifted, rounder);
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Words(), shifted)));

  // r = x - n ln 2, with ln 2 in two parts so that the first product is exact.
  const Vec r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  Vec series = splat(1.0F / 720);
  series = hn::MulAdd(series, r, splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(0.5F));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-80)), hn::Mul(series, power));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec e = exp_nonpositive(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), e, splat(1)), hn::Add(splat(1), e));
}

HWY_INLINE Vec hyperbolic_tangent(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec e = exp_nonpositive(hn::Mul(size, splat(-2)));
  const Vec far = hn::Div(hn::Sub(splat(1), e), hn::Add(splat(1), e));

  // Near zero 1 - e cancels, so the Taylor series takes over.
  const Vec square = hn::Mul(x, x);
  Vec series = splat(62.0F / 2835);
  series = hn::MulAdd(series, square, splat(-17.0F / 315));
  series = hn::MulAdd(series, square, splat(2.0F / 15));
  series = hn::MulAdd(series, square, splat(-1.0F / 3));
  const Vec near = hn::MulAdd(hn::Mul(series, square), x, x);
  return hn::IfThenElse(hn::Lt(size, splat(0.3F)), near, hn::CopySign(far, x));
}

HWY_INLINE Vec soft_capped(Vec x, float cap) {
  return hn::Mul(splat(cap), hyperbolic_tangent(hn::Mul(x, splat(1 / cap))));
}

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
