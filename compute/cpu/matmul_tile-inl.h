// The matmul's register tiles. For each input a tile loads the weights of its panels, widens them
// to fp32, and multiplies them by each row's activation. Included once for each Highway target.
//
//                           AVX-512    AVX2, NEON
//   direct, rows x outputs  12 x 32    6 x 16       (wider with few rows, to keep sums in flight)
//   tall block               6 x 64    6 x 16
//
// Activations are packed as [depth / 16][rows][16], so that a tile reads one stream at fixed
// offsets, whatever their stride was.
#if defined(ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_
#undef ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_
#else
#define ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_
#endif

#include "compute/cpu/packed_matrix.h"
#include "compute/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

inline constexpr int kPanelVectors = kLanes >= 8 ? 2 : 4;
inline constexpr int kPanelWidth = kPanelVectors * kLanes;
inline constexpr int kTileSums = kRegisters * 3 / 4;
inline constexpr int kTileRows = kTileSums / kPanelVectors;
inline constexpr int kMaxTilePanels = 8 / kPanelVectors;
inline constexpr int kTallRows = std::min(kTileRows, 6);
inline constexpr int kTallPanels = kTileRows / kTallRows;

constexpr int tile_panels(int rows) {
  if (rows == 1) return kMaxTilePanels;
  return std::min(kMaxTilePanels / 2, kTileRows / std::min(rows, kTileRows));
}

struct MatmulTile {
  const float* in = nullptr;  // Packed.
  int depth = 0;
  const std::byte* weights = nullptr;
  std::size_t panel_bytes = 0;
  const float* start = nullptr;  // The sums so far.
  std::size_t start_stride = 0;
  float* out = nullptr;
  std::size_t out_stride = 0;
  const std::byte* prefetch = nullptr;  // In the first of the panels to fetch.
  std::size_t prefetch_step = 0;        // For each input.
  float* widened = nullptr;             // [depth][the tile's outputs].
};

// Where a tile's weights come from, and how it fetches those of later tiles.
enum class Pass {
  kDirect,  // From the panels. Memory is the limit, so it prefetches at every input.
  kTall,    // The same, but among so many tiles that each has little to prefetch.
  kWiden,   // As kTall, and it leaves the weights in `widened`
  kReuse,   // for these to read, with nothing left to do but multiply.
};

template <DType Type>
HWY_INLINE void load_two_vectors(const std::byte* from, Vec& first, Vec& second) {
  if constexpr (Type == DType::kBF16) {
    const auto pairs = hn::LoadU(Words(), reinterpret_cast<const std::uint32_t*>(from));
    first = hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs));
    second = hn::BitCast(Floats(), hn::And(pairs, hn::Set(Words(), 0xFFFF0000U)));
  } else if constexpr (Type == DType::kF16) {
    first = load_f16(reinterpret_cast<const std::uint16_t*>(from));
    second = load_f16(reinterpret_cast<const std::uint16_t*>(from) + kLanes);
  } else {
    first = load(reinterpret_cast<const float*>(from));
    second = load(reinterpret_cast<const float*>(from) + kLanes);
  }
}

// Adds one input's products. Few rows take the weights in pairs, which spares registers.
template <DType Type, Pass P, int Rows, int Vectors>
HWY_INLINE void add_products(const float* in, const std::byte* weights, std::size_t panel_bytes,
                             float* widened, Vec (&sums)[Rows][Vectors]) {
  constexpr int kAtOnce = Rows > 3 ? Vectors : 2;
  ORIEL_UNROLL
  for (int first = 0; first < Vectors; first += kAtOnce) {
    Vec w[kAtOnce];
    ORIEL_UNROLL
    for (int i = 0, v = first; i < kAtOnce; i += 2, v += 2) {
      if constexpr (P == Pass::kReuse) {
        w[i] = load(widened + v * kLanes);
        w[i + 1] = load(widened + (v + 1) * kLanes);
      } else {
        const std::byte* const panel = weights + v / kPanelVectors * panel_bytes;
        load_two_vectors<Type>(panel + v % kPanelVectors * kLanes * size_of(Type), w[i], w[i + 1]);
      }
      if constexpr (P == Pass::kWiden) {
        store(w[i], widened + v * kLanes);
        store(w[i + 1], widened + (v + 1) * kLanes);
      }
    }
    ORIEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec x = splat(in[r * kDepthStep]);
      ORIEL_UNROLL
      for (int i = 0; i < kAtOnce; ++i)
        sums[r][first + i] = hn::MulAdd(x, w[i], sums[r][first + i]);
    }
  }
}

template <DType Type, int Rows, int Panels, Pass P = Pass::kDirect>
void multiply_tile(const MatmulTile& given) {
  constexpr int kVectors = Panels * kPanelVectors;
  constexpr std::size_t kInputBytes = kPanelWidth * size_of(Type);
  MatmulTile tile = given;  // A copy can stay in registers across stores.
  Vec sums[Rows][kVectors];
  ORIEL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ORIEL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = load(tile.start + r * tile.start_stride + v * kLanes);
    }
  }

  for (int step = 0; step < tile.depth / kDepthStep; ++step, tile.in += kDepthStep * Rows) {
    if constexpr (P == Pass::kDirect) {
      for (const float* in = tile.in; in != tile.in + kDepthStep; ++in) {
        ORIEL_UNROLL
        for (int p = 0; p < Panels; ++p) {
          __builtin_prefetch(tile.prefetch + p * tile.panel_bytes);
          if (kInputBytes > kCacheLine)
            __builtin_prefetch(tile.prefetch + p * tile.panel_bytes + kCacheLine);
        }
        add_products<Type, P>(in, tile.weights, tile.panel_bytes, nullptr, sums);
        tile.weights += kInputBytes;
        tile.prefetch += tile.prefetch_step;
      }
    } else {
      for (int p = 0; p < Panels; ++p) {
        prefetch_far(tile.prefetch + p * tile.panel_bytes, tile.prefetch_step * kDepthStep);
      }
      tile.prefetch += tile.prefetch_step * kDepthStep;
      // The sums of the tile below.
      if (step < kTallRows)
        prefetch_far(tile.out + (Rows + step) * tile.out_stride, sizeof sums[0]);
#pragma GCC unroll 2
      for (int i = 0; i < kDepthStep; ++i) {
        add_products<Type, P>(tile.in + i, tile.weights, tile.panel_bytes, tile.widened, sums);
        tile.weights += kInputBytes;
        if constexpr (P != Pass::kTall) tile.widened += kVectors * kLanes;
      }
    }
  }

  ORIEL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ORIEL_UNROLL
    for (int v = 0; v < kVectors; ++v)
      store(sums[r][v], tile.out + r * tile.out_stride + v * kLanes);
  }
}

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
