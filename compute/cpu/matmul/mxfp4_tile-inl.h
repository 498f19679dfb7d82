// The register tiles of an MXFP4 matmul, each one panel wide. Included once for each Highway
// target.
//
//                       AVX-512    AVX2
//   direct, at most     3 x 64     2 x 32     looks the codes up as it multiplies
//   widened             6 x 64     3 x 32     reads a run that was looked up once for all rows
//
// Both sum a run's products from zero and in order, and then add scale * sum to the output. So they
// agree to the bit, and a scale costs one multiply-add for 32 weights.
#if defined(ORIEL_COMPUTE_CPU_MXFP4_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_MXFP4_TILE_INL_H_
#undef ORIEL_COMPUTE_CPU_MXFP4_TILE_INL_H_
#else
#define ORIEL_COMPUTE_CPU_MXFP4_TILE_INL_H_
#endif

#include "compute/cpu/matmul/mxfp4_matrix.h"
#include "compute/cpu/runtime/multiply_add-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

inline constexpr int kRunVectors = kMxfp4PanelVectors;
inline constexpr int kRunWidth = kRunVectors * kLanes;
inline constexpr int kRunSteps = kMxfp4Run / 2;  // A step is two inputs.
inline constexpr int kDirectRows = kRegisters == 32 ? 3 : 2;
inline constexpr int kWidenedRows = kRegisters * 3 / 4 / kRunVectors;

// Each look_up gives w[i][v]: the unscaled weights of input 2 * step + i for vector first + v.
// `run` may point any multiple of four steps into a run.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_SCALAR

inline constexpr Mxfp4Layout kMxfp4Layout{kLanes, Mxfp4Lookup::kWords};
alignas(64) inline constexpr float kCodeValues[16] = {0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                                      -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};

// The value of each lane's lowest four bits.
HWY_INLINE Vec code_values(hn::Vec<Words> codes) {
#if HWY_TARGET == HWY_AVX3
  // The instruction ignores the other bits, which IndicesFromVec would assert to be clear.
  using Indices = decltype(hn::IndicesFromVec(Floats(), codes));
  return hn::TableLookupLanes(load(kCodeValues), Indices{codes.raw});
#else
  return splat(kCodeValues[hn::GetLane(codes) % 16]);
#endif
}

// Loading from one byte further on brings the next codes to the bottom of each lane, which spares
// the arithmetic units a shift. The bytes read past the last code are scales.
HWY_INLINE void look_up(const std::byte* run, int step, int first, Vec (&w)[2][2]) {
  ORIEL_UNROLL
  for (int v = 0; v < 2; ++v) {
    const std::byte* const from = run + (step / 4 * kRunVectors + first + v) * kLanes * 4;
    const auto codes = hn::LoadU(Words(), reinterpret_cast<const std::uint32_t*>(from + step % 4));
    w[0][v] = code_values(codes);
    w[1][v] = code_values(hn::ShiftRight<4>(codes));
  }
}

#else

inline constexpr Mxfp4Layout kMxfp4Layout{kLanes, Mxfp4Lookup::kBytes};

// The two bytes of each code's value in bf16.
alignas(16) inline constexpr std::uint8_t kCodeBytes[2][16] = {
    {0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0, 0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0},
    {0, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x80, 0xBF, 0xBF, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0}};

HWY_INLINE void look_up(const std::byte* run, int step, int first, Vec (&w)[2][2]) {
  const hn::Repartition<std::uint8_t, Floats> bytes;
  const std::byte* const from = run + (step / 2 * kRunVectors + first) * kLanes * 2;
  auto both = hn::BitCast(Words(), hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(from)));
  if (step % 2 == 1) both = hn::ShiftRight<4>(both);
  const auto codes = hn::And(hn::BitCast(bytes, both), hn::Set(bytes, 15));
  const auto low = hn::TableLookupBytes(hn::LoadDup128(bytes, kCodeBytes[0]), codes);
  const auto high = hn::TableLookupBytes(hn::LoadDup128(bytes, kCodeBytes[1]), codes);
  ORIEL_UNROLL
  for (int v = 0; v < 2; ++v) {
    const auto pairs = hn::BitCast(Words(), v == 0 ? hn::InterleaveLower(bytes, low, high)
                                                   : hn::InterleaveUpper(bytes, low, high));
    w[0][v] = hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs));
    w[1][v] = hn::BitCast(Floats(), hn::And(pairs, hn::Set(Words(), 0xFFFF0000U)));
  }
}

#endif

inline constexpr std::size_t kRunBytes = kMxfp4Layout.run_bytes();
inline constexpr std::size_t kStepBytes = kRunWidth;

// A scale byte is an fp32's exponent field, so the smallest, 2^-127, reads as zero.
HWY_INLINE Vec load_scales(const std::byte* run, int vector) {
  const auto* const from = reinterpret_cast<const std::uint8_t*>(run + kRunSteps * kStepBytes);
  const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), from + vector * kLanes);
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::PromoteTo(Words(), bytes)));
}

struct Mxfp4Tile {
  const float* in = nullptr;
  std::size_t in_stride = 0;
  float* out = nullptr;  // Holds the sums so far.
  std::size_t out_stride = 0;
};

template <int Rows>
HWY_INLINE void clear_sums(Vec (&sums)[Rows][kRunVectors]) {
  ORIEL_UNROLL
  for (int i = 0; i < Rows * kRunVectors; ++i) sums[i / kRunVectors][i % kRunVectors] = splat(0);
}

template <int Rows>
HWY_INLINE void add_scaled(const Vec (&sums)[Rows][kRunVectors], const Vec (&scales)[kRunVectors],
                           const Mxfp4Tile& tile) {
  float* to = tile.out;
  asm volatile(""
               : "+r"(to));  // Or GCC keeps every sum's address from run to run, and spills them.
  ORIEL_UNROLL
  for (int r = 0; r < Rows; ++r, advance(to, tile.out_stride)) {
    ORIEL_UNROLL
    for (int v = 0; v < kRunVectors; ++v)
      store(hn::MulAdd(sums[r][v], scales[v], load(to + v * kLanes)), to + v * kLanes);
  }
}

template <int Rows>
HWY_INLINE void add_run(const Vec (&sums)[Rows][kRunVectors], const std::byte* run,
                        const Mxfp4Tile& tile) {
  Vec scales[kRunVectors];
  ORIEL_UNROLL
  for (int v = 0; v < kRunVectors; ++v) scales[v] = load_scales(run, v);
  add_scaled(sums, scales, tile);
}

// Prefetches far ahead into the second-level cache, and near ahead into the first.
HWY_INLINE void prefetch_codes(const std::byte* reading) {
  prefetch_far(reading + 4096);
  __builtin_prefetch(reading + 512);
}

// Multiplies by a whole panel. Memory is the limit, so it prefetches every line.
template <int Rows>
void multiply_direct(Mxfp4Tile tile, const std::byte* run, int runs) {
  for (const std::byte* const end = run + runs * kRunBytes; run != end; run += kRunBytes) {
    Vec sums[Rows][kRunVectors];
    clear_sums(sums);
    const std::byte* codes = run;
    for (int quarter = 0; quarter < kRunSteps / 4; ++quarter, codes += 4 * kStepBytes) {
      ORIEL_UNROLL
      for (int step = 0; step < 4; ++step, tile.in += 2) {
        if (step * kStepBytes % kCacheLine == 0) prefetch_codes(codes + step * kStepBytes);
        ORIEL_UNROLL
        for (int first = 0; first < kRunVectors; first += 2) {
          Vec w[2][2];
          look_up(codes, step, first, w);
          ORIEL_UNROLL
          for (int n = 0; n < 2 * Rows; ++n) {
            const int i = n / Rows;
            const int r = n % Rows;
            const Vec x = splat(tile.in[r * tile.in_stride + i]);
            sums[r][first] = hn::MulAdd(x, w[i][0], sums[r][first]);
            sums[r][first + 1] = hn::MulAdd(x, w[i][1], sums[r][first + 1]);
          }
        }
      }
    }
    prefetch_codes(codes);
    add_run(sums, run, tile);
  }
}

struct WidenedRun {
  alignas(64) float weights[kMxfp4Run][kRunWidth];
  float scales[kRunWidth];
};

HWY_INLINE void widen(const std::byte* run, WidenedRun& to) {
  for (int quarter = 0; quarter < kRunSteps / 4; ++quarter) {
    ORIEL_UNROLL
    for (int n = 0; n < 4 * kRunVectors; n += 2) {
      const int step = n / kRunVectors;
      const int first = n % kRunVectors;
      Vec w[2][2];
      look_up(run + quarter * 4 * kStepBytes, step, first, w);
      ORIEL_UNROLL
      for (int i = 0; i < 4; ++i) {
        store(w[i / 2][i % 2],
              to.weights[(4 * quarter + step) * 2 + i / 2] + (first + i % 2) * kLanes);
      }
    }
  }
  ORIEL_UNROLL
  for (int v = 0; v < kRunVectors; ++v) store(load_scales(run, v), to.scales + v * kLanes);
}

// The loop order keeps the rows or the weight vectors in registers, whichever are fewer.
template <int Rows>
HWY_INLINE void add_input(const float* in, std::size_t in_stride, const float* weights,
                          Vec (&sums)[Rows][kRunVectors]) {
  ORIEL_UNROLL
  for (int n = 0; n < Rows * kRunVectors; ++n) {
    const int r = Rows < kRunVectors ? n % Rows : n / kRunVectors;
    const int v = Rows < kRunVectors ? n / Rows : n % kRunVectors;
    sums[r][v] = hn::MulAdd(splat(in[r * in_stride]), load(weights + v * kLanes), sums[r][v]);
  }
}

// Multiplies by `count` runs. At each step it prefetches packed weights `prefetch_step` further on.
template <int Rows>
void multiply_widened(const Mxfp4Tile& given, const WidenedRun* runs, int count,
                      const std::byte* prefetch, std::size_t prefetch_step) {
  Mxfp4Tile tile = given;  // A copy can stay in registers across stores.
  for (const auto* run = runs; run != runs + count; ++run, tile.in += kMxfp4Run) {
    Vec sums[Rows][kRunVectors];
    clear_sums(sums);
    for (int k = 0; k < kMxfp4Run; k += 2, prefetch += prefetch_step) {
      prefetch_far(prefetch);
      add_input(tile.in + k, tile.in_stride, run->weights[k], sums);
      add_input(tile.in + k + 1, tile.in_stride, run->weights[k + 1], sums);
    }
    Vec scales[kRunVectors];
    ORIEL_UNROLL
    for (int v = 0; v < kRunVectors; ++v) scales[v] = load(run->scales + v * kLanes);
    add_scaled(sums, scales, tile);
  }
}

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
