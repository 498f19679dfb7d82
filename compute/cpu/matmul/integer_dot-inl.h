// The integer dot product, on each target. A lane holds four unsigned codes and four signed
// activations, and a run's total is the sum of (code - middle code) * activation over its steps.
// Every variant gives that exact integer, because activations are scaled so that nothing saturates
// (see integer_activations-inl.h). Included once for each Highway target.
//
//   kNarrow  codes of up to 6 bits: pairs are summed in 16 bits, and widened once a run
//   kWide    codes of 8 bits: pairs are widened at each step
//   Fused    one instruction does a whole step: VNNI's vpdpbusd, or Arm's sdot
//
// The x86 steps are assembly because GCC copies each sum at every step when given intrinsics, and
// so that the fused ones need no Highway target of their own.
#if defined(ORIEL_COMPUTE_CPU_INTEGER_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_INTEGER_DOT_INL_H_
#undef ORIEL_COMPUTE_CPU_INTEGER_DOT_INL_H_
#else
#define ORIEL_COMPUTE_CPU_INTEGER_DOT_INL_H_
#endif

#include "compute/cpu/matmul/integer_section.h"
#include "compute/cpu/runtime/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

using Ints = hn::RebindToSigned<Floats>;
using IntVec = hn::Vec<Ints>;

HWY_INLINE IntVec splat_int(std::int32_t x) { return hn::Set(Ints(), x); }
HWY_INLINE IntVec load_ints(const std::byte* from) {
  return hn::LoadU(Ints(), reinterpret_cast<const std::int32_t*>(from));
}
HWY_INLINE IntVec splat_word(const std::byte* from) {
  std::int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return splat_int(word);
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

inline constexpr bool kHasFusedDot = true;

template <bool Wide, bool Fused>
struct Dot {
  static constexpr bool kInHalves = !Wide && !Fused;

  // A 16-bit sum may wrap on the way. This starting value makes it end in range.
  static HWY_INLINE IntVec start(const ActivationRun& run) {
    return splat_int(kInHalves ? static_cast<std::int32_t>(run.half_starts) : run.start);
  }
  static HWY_INLINE IntVec prepare(IntVec codes) { return codes; }

  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec x) {
    if constexpr (Fused && HWY_TARGET == HWY_AVX2) {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(codes.raw), "x"(x.raw));
    } else if constexpr (Fused) {
      auto raw = sum.raw;  // An operand that is part of an array would keep the array in memory.
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(codes.raw), "v"(x.raw));
      sum = {raw};
    } else if constexpr (Wide) {
      IntVec pairs;
      asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
          : "+v"(sum.raw), "=&v"(pairs.raw)
          : "v"(codes.raw), "v"(x.raw), "v"(splat_int(0x10001).raw));
    } else {
      IntVec pairs;
      asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
          : "+v"(sum.raw), "=&v"(pairs.raw)
          : "v"(codes.raw), "v"(x.raw));
    }
  }

  static HWY_INLINE IntVec total(IntVec sum) {
    if constexpr (kInHalves)
      asm("vpmaddwd %1, %0, %0" : "+v"(sum.raw) : "v"(splat_int(0x10001).raw));
    return sum;
  }
};

#elif HWY_TARGET == ORIEL_NEON_TARGET && HWY_ARCH_ARM_A64

inline constexpr bool kHasFusedDot = true;

// Both operands are signed here, so 8-bit codes have 128 subtracted first.
template <bool Wide, bool Fused>
struct Dot {
  static HWY_INLINE IntVec start(const ActivationRun& run) {
    return splat_int(Wide ? 0 : Fused ? run.start : static_cast<std::int32_t>(run.half_starts));
  }
  static HWY_INLINE IntVec prepare(IntVec codes) {
    return Wide ? hn::Xor(codes, splat_int(static_cast<std::int32_t>(0x80808080U))) : codes;
  }

  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec x) {
    if constexpr (Fused) {
      asm(".arch armv8.2-a+crypto+dotprod\n sdot %0.4s, %1.16b, %2.16b"
          : "+w"(sum.raw)
          : "w"(codes.raw), "w"(x.raw));
    } else {
      const int8x16_t a = vreinterpretq_s8_s32(codes.raw);
      const int8x16_t b = vreinterpretq_s8_s32(x.raw);
      const int16x8_t pairs =
          vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
      sum.raw = Wide ? vpadalq_s16(sum.raw, pairs)
                     : vreinterpretq_s32_u16(
                           vaddq_u16(vreinterpretq_u16_s32(sum.raw), vreinterpretq_u16_s16(pairs)));
    }
  }

  static HWY_INLINE IntVec total(IntVec sum) {
    return Wide || Fused ? sum : IntVec(vpaddlq_s16(vreinterpretq_s16_s32(sum.raw)));
  }
};

#else

inline constexpr bool kHasFusedDot = false;

template <bool Wide, bool Fused>
struct Dot {
  static HWY_INLINE IntVec start(const ActivationRun& run) { return splat_int(run.start); }
  static HWY_INLINE IntVec prepare(IntVec codes) { return codes; }

  static HWY_INLINE void add(IntVec& sum, IntVec codes, IntVec x) {
    for (int shift = 0; shift < 32; shift += 8) {
      const IntVec code = hn::And(hn::ShiftRightSame(codes, shift), splat_int(0xFF));
      const auto on_top = hn::ShiftLeftSame(hn::BitCast(Words(), x), 24 - shift);
      sum = hn::Add(sum, hn::Mul(code, hn::ShiftRight<24>(hn::BitCast(Ints(), on_top))));
    }
  }

  static HWY_INLINE IntVec total(IntVec sum) { return sum; }
};

#endif

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
