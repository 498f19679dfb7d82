// Which Highway targets are compiled, and how a kernel is chosen among them. A kernel's source
// includes this before any Highway header, and is then compiled once for each target.
#pragma once

// Every further target would cost build time and gain nothing for fp32 arithmetic. SVE is left out
// because the kernels keep arrays of vectors, whose size must be known when compiling.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | ORIEL_NEON_TARGET | HWY_EMU128 | HWY_SCALAR))

#include <hwy/base.h>

// Later versions of Highway split NEON in two. The kernels need no AES instructions.
#if __has_include(<hwy/timer.h>)
#define ORIEL_NEON_TARGET HWY_NEON_WITHOUT_AES
#define ORIEL_CHOOSE_NEON HWY_CHOOSE_NEON_WITHOUT_AES
#else
#define ORIEL_NEON_TARGET HWY_NEON
#define ORIEL_CHOOSE_NEON HWY_CHOOSE_NEON
#endif

// Without this, targets below the compiler's baseline, the generic one among them, are dropped.
#define HWY_COMPILE_ALL_ATTAINABLE

#include <hwy/targets.h>

#include "compute/cpu/runtime/isa.h"

// The address of `name` as compiled for `isa`, which must be one of available_isas().
#define ORIEL_FOR_ISA(isa, name)                                              \
  ::oriel::cpu::choose_for(isa, HWY_CHOOSE_AVX3(name), HWY_CHOOSE_AVX2(name), \
                           ORIEL_CHOOSE_NEON(name), HWY_CHOOSE_FALLBACK(name))

namespace oriel::cpu {

// A target that this architecture lacks arrives as nullptr.
template <typename Avx512, typename Avx2, typename Neon, typename T>
T* choose_for(Isa isa, Avx512 avx512, Avx2 avx2, Neon neon, T* generic) {
  if (isa == Isa::kAvx512 || isa == Isa::kAvx512Bf16) return avx512;
  if (isa == Isa::kAvx2) return avx2;
  if (isa == Isa::kNeon) return neon;
  return generic;
}

}  // namespace oriel::cpu
