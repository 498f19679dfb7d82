// The register tile of an MXFP4 matmul by bf16 dot products (AVX-512 BF16): up to 6 rows by one
// panel. A word of activations is two bf16 numbers, and one lookup of 16-bit words gives a vector
// of such pairs of weights. That is so cheap that every tile looks its codes up again.
//
// It sums a run's products from zero and in order, and then adds scale * sum to the output.
// Included once for each Highway target.
#if defined(ORIEL_COMPUTE_CPU_MXFP4_PAIR_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_MXFP4_PAIR_TILE_INL_H_
#undef ORIEL_COMPUTE_CPU_MXFP4_PAIR_TILE_INL_H_
#else
#define ORIEL_COMPUTE_CPU_MXFP4_PAIR_TILE_INL_H_
#endif

#include <array>
#include <bit>
#include <utility>

#include "compute/cpu/matmul/mxfp4_tile-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

inline constexpr int kPairTileRows = 6;

// The lookup reads five bits of each word, so the table is there twice.
alignas(64) inline constexpr std::array<std::uint16_t, 32> kCodeHalves = [] {
  std::array<std::uint16_t, 32> table{};
  for (int i = 0; i < 32; ++i) table[i] = std::bit_cast<std::uint32_t>(kCodeValues[i % 16]) >> 16;
  return table;
}();

// Adds one step's products. Its codes are `Shift` bits up in each word of the four vectors.
template <int Shift, int Rows>
HWY_INLINE void add_pair_step(const std::byte* codes, __m512i table, const float* in,
                              std::size_t stride, Vec (&sums)[Rows][kRunVectors]) {
  Vec weights[kRunVectors];
  ORIEL_UNROLL
  for (int v = 0; v < kRunVectors; ++v) {
    // Loading from one byte further on spares a shift. The byte read past the last code is a scale.
    auto words =
        hn::LoadU(Words(), reinterpret_cast<const std::uint32_t*>(codes + v * 64 + Shift / 8));
    if constexpr (Shift % 8 > 0) words = hn::ShiftRight<4>(words);
    __m512 pairs;
    asm volatile("vpermw %2, %1, %0" : "=v"(pairs) : "v"(words.raw), "v"(table));
    weights[v] = {pairs};
  }
  ORIEL_UNROLL
  for (int r = 0; r < Rows; ++r) add_scaled<true>(0, in[r * stride], weights, sums[r]);
}

// Multiplies by a whole panel. At each run it prefetches `prefetch_step` bytes further on, or if it
// is the only tile, as many as it reads.
template <int Rows, bool Alone>
void multiply_pairs(const Mxfp4Tile& given, const std::byte* run, int runs,
                    const std::byte* prefetch, std::size_t prefetch_step) {
  Mxfp4Tile tile = given;  // A copy can stay in registers across stores.
  const __m512i table = _mm512_load_si512(kCodeHalves.data());
  for (const std::byte* const end = run + runs * kRunBytes; run != end; run += kRunBytes) {
    Vec sums[Rows][kRunVectors];
    clear_sums(sums);
    const std::byte* codes = run;
    for (int quarter = 0; quarter < kRunSteps / 4; ++quarter) {
      ORIEL_UNROLL
      for (int line = 0; line < 4; ++line)
        prefetch_line<Alone ? Into::kL1 : Into::kL2>(prefetch + line * kCacheLine);
      add_pair_step<0>(codes, table, tile.in, tile.in_stride, sums);
      add_pair_step<4>(codes, table, tile.in + 1, tile.in_stride, sums);
      add_pair_step<8>(codes, table, tile.in + 2, tile.in_stride, sums);
      add_pair_step<12>(codes, table, tile.in + 3, tile.in_stride, sums);
      HWY_NAMESPACE::advance(codes, 4 * kStepBytes);
      advance(tile.in, 4);
      prefetch += Alone ? 4 * kCacheLine : prefetch_step / 4;
    }
    if constexpr (Alone) __builtin_prefetch(std::exchange(prefetch, prefetch + kCacheLine));
    add_run(sums, run, tile);
  }
}

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
