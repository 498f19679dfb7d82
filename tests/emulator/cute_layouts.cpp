// CuTe includes the toolkit's headers, so this file must not see the emulator's.
#include "tests/emulator/cute_layouts.h"

#include <cute/tensor_impl.hpp>
// These need the header above.
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

namespace oriel::emulator {
namespace {

using Mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
using HalfMma = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
static_assert(std::is_same_v<Mma::ALayout, HalfMma::ALayout> &&
              std::is_same_v<Mma::BLayout, HalfMma::BLayout> &&
              std::is_same_v<Mma::CLayout, HalfMma::CLayout>);

// These layouts count bits.
using Load = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
using TransposedLoad = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
constexpr int kBits = 16;

}  // namespace

int cute_mma_a(int lane, int value) { return Mma::ALayout()(lane, value); }
int cute_mma_b(int lane, int value) { return Mma::BLayout()(lane, value); }
int cute_mma_c(int lane, int value) { return Mma::CLayout()(lane, value); }

int cute_load_source(bool transposed, int lane, int value) {
  const int bit = value * kBits;
  return (transposed ? TransposedLoad::SrcLayout()(lane, bit) : Load::SrcLayout()(lane, bit)) /
         kBits;
}

int cute_load_result(bool transposed, int lane, int value) {
  const int bit = value * kBits;
  return (transposed ? TransposedLoad::DstLayout()(lane, bit) : Load::DstLayout()(lane, bit)) /
         kBits;
}

}  // namespace oriel::emulator
