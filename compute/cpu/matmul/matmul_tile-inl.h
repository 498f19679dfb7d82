// The matmul's register tiles. For each input a tile loads the weights of its panels, widens them
// to fp32, and multiplies them by each row's activation. Included once for each Highway target.
//
//                           AVX-512    AVX2, NEON
//   direct, rows x outputs  12 x 32    6 x 16       (wider with few rows, to keep sums in flight)
//   tall block               6 x 64    6 x 16
//
// Depth counts 32-bit words of activations: inputs, or pairs of them where bf16 weights are paired.
// Inputs are packed as [depth / 8][rows][8], so that a tile reads one stream at fixed offsets,
// whatever their stride was. Pairs stay in the rows into which they were rounded.
#if defined(ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_
#undef ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_
#else
#define ORIEL_COMPUTE_CPU_MATMUL_TILE_INL_H_
#endif

#include "compute/cpu/matmul/packed_matrix.h"
#include "compute/cpu/runtime/multiply_add-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

inline constexpr int kPanelVectors = kLanes >= 8 ? 2 : 4;
inline constexpr int kPanelWidth = kPanelVectors * kLanes;
inline constexpr int kTileSums = kRegisters * 3 / 4;
inline constexpr int kTileRows = kTileSums / kPanelVectors;
inline constexpr int kMaxTilePanels = 8 / kPanelVectors;
inline constexpr int kTallRows = std::min(kTileRows, 6);
inline constexpr int kTallPanels = kTileRows / kTallRows;

inline constexpr int kPackedWords = 8;

// What a panel holds for each word of depth and each output.
enum class Stored { kF32, kF16, kBF16, kPair };

constexpr std::size_t word_bytes(Stored stored) {
  return kPanelWidth * (stored == Stored::kF16 || stored == Stored::kBF16 ? 2 : 4);
}

constexpr int tile_panels(int rows) {
  if (rows == 1) return kMaxTilePanels;
  return std::min(kMaxTilePanels / 2, kTileRows / std::min(rows, kTileRows));
}

// A tile's sums in memory.
template <typename Float>
struct TileSums {
  Float* first = nullptr;
  std::size_t row_stride = 0;
  std::size_t panel_stride = 0;

  [[nodiscard]] Float* of(int row, int panel) const {
    return first + row * row_stride + panel * panel_stride;
  }
};

struct MatmulTile {
  const float* in = nullptr;
  std::size_t in_stride = 0;  // Between rows of pairs.
  int depth = 0;
  const std::byte* weights = nullptr;
  std::size_t panel_bytes = 0;  // From one of the tile's panels to the next.
  TileSums<const float> start;  // The sums so far.
  TileSums<float> out;
  const std::byte* prefetch = nullptr;  // In the first of the panels to fetch.
  std::size_t prefetch_step = 0;        // For each word of depth.
  float* widened = nullptr;             // [depth][the tile's outputs].
  bool once = false;                    // Whether it prefetches Into::kL1Only.
};

// A tile's place in its activations, which moves kPackedWords at a time.
template <Stored S, int Rows>
struct TileInputs {
  const float* at;

  HWY_INLINE explicit TileInputs(const MatmulTile& tile) : at(tile.in) {}
  [[nodiscard]] HWY_INLINE const float& word(int row, int index) const {
    return at[row * kPackedWords + index];
  }
  HWY_INLINE void move_on() { advance(at, kPackedWords * Rows); }
};

// One pointer serves three rows, since an address can add the stride once or twice.
template <int Rows>
struct TileInputs<Stored::kPair, Rows> {
  const char* at[ceil_div(Rows, 3)];
  std::size_t stride;

  HWY_INLINE explicit TileInputs(const MatmulTile& tile) : stride(tile.in_stride * sizeof(float)) {
    ORIEL_UNROLL
    for (int i = 0; i < ceil_div(Rows, 3); ++i)
      at[i] = reinterpret_cast<const char*>(tile.in) + 3 * i * stride;
  }
  [[nodiscard]] HWY_INLINE const float& word(int row, int index) const {
    return reinterpret_cast<const float*>(at[row / 3] + row % 3 * stride)[index];
  }
  HWY_INLINE void move_on() {
    ORIEL_UNROLL
    for (const char*& own : at) advance(own, kPackedWords * sizeof(float));
    asm("" : "+r"(stride));  // Or GCC computes each word's offset before the loop, and spills them.
  }
};

// Where a tile's weights come from, and how it fetches those of later tiles.
enum class Pass {
  kDirect,  // It reads the panels, and being bound by memory, prefetches at every input.
  kTall,    // It reads the panels, and is one of so many tiles that it prefetches little.
  kWiden,   // It works as kTall, and also stores the fp32 weights in `widened`.
  kReuse,   // It reads the weights that a kWiden tile stored, and only multiplies.
};

HWY_INLINE hn::Vec<Words> high_halves(hn::Vec<Words> words) {
#if HWY_TARGET == HWY_AVX2
  // The largest tiles have no register to spare for the mask.
  constexpr auto kTwo = static_cast<long long>(0xFFFF0000FFFF0000U);
  static constexpr __m256i kMask{kTwo, kTwo, kTwo, kTwo};
  asm("vpand %1, %0, %0" : "+x"(words.raw) : "m"(kMask));
  return words;
#else
  return hn::And(words, hn::Set(Words(), 0xFFFF0000U));
#endif
}

template <Stored S>
HWY_INLINE void load_two_vectors(const std::byte* from, Vec& first, Vec& second) {
  if constexpr (S == Stored::kBF16) {
    auto both = hn::LoadU(Words(), reinterpret_cast<const std::uint32_t*>(from));
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    asm("" : "+v"(both.raw));  // Without this, the compiler loads it twice.
#endif
    first = hn::BitCast(Floats(), hn::ShiftLeft<16>(both));
    second = hn::BitCast(Floats(), high_halves(both));
  } else if constexpr (S == Stored::kF16) {
    first = load_f16(reinterpret_cast<const std::uint16_t*>(from));
    second = load_f16(reinterpret_cast<const std::uint16_t*>(from) + kLanes);
  } else {
    first = load(reinterpret_cast<const float*>(from));
    second = load(reinterpret_cast<const float*>(from) + kLanes);
  }
}

// Adds one word's products. Few rows take the vectors two at a time, which spares registers.
template <Stored S, Pass P, int Rows, int Vectors>
HWY_INLINE void add_products(const TileInputs<S, Rows>& in, int word, const std::byte* weights,
                             std::size_t panel_bytes, float* widened, Vec (&sums)[Rows][Vectors]) {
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
        load_two_vectors<S>(panel + v % kPanelVectors * word_bytes(S) / kPanelVectors, w[i],
                            w[i + 1]);
      }
      if constexpr (P == Pass::kWiden) {
        store(w[i], widened + v * kLanes);
        store(w[i + 1], widened + (v + 1) * kLanes);
      }
    }
    ORIEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      add_scaled<S == Stored::kPair>(r, in.word(r, word), w, sums[r] + first);
    }
  }
}

// Fetches a word's worth of each panel.
template <Stored S, int Panels, Into Cache>
HWY_INLINE void prefetch_word(const std::byte* from, std::size_t panel_bytes) {
  ORIEL_UNROLL
  for (int p = 0; p < Panels; ++p) {
    prefetch_line<Cache>(from + p * panel_bytes);
    if (word_bytes(S) > kCacheLine) prefetch_line<Cache>(from + p * panel_bytes + kCacheLine);
  }
}

template <Stored S, int Rows, int Panels, Pass P = Pass::kDirect, Into Cache = Into::kL1>
void multiply_tile(const MatmulTile& given) {
  if constexpr (Rows <= kStreamingRows && Cache == Into::kL1) {
    if (given.once) return multiply_tile<S, Rows, Panels, P, Into::kL1Only>(given);
  }
  constexpr int kVectors = Panels * kPanelVectors;
  constexpr int kUnroll =
      unrolled(P != Pass::kDirect || (S == Stored::kPair && Rows > 4) ? kPackedWords
               : Rows > 4                                             ? 4
                                                                      : 1);
  MatmulTile tile = given;  // A copy can stay in registers across stores.
  Vec sums[Rows][kVectors];
  ORIEL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    // This prefetches the sums of the next tile of rows.
    if (P != Pass::kDirect) prefetch_far(tile.out.of(Rows + r, 0), sizeof sums[0]);
    ORIEL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = load(tile.start.of(r, v / kPanelVectors) + v % kPanelVectors * kLanes);
    }
  }

  TileInputs<S, Rows> in(tile);
  for (int left = tile.depth; left > 0; left -= kPackedWords, in.move_on()) {
    if constexpr (P != Pass::kDirect) {
      prefetch_word<P == Pass::kReuse ? Stored::kBF16 : S, Panels, Into::kL2>(tile.prefetch,
                                                                              tile.panel_bytes);
      tile.prefetch += tile.prefetch_step * kPackedWords;
    }
    for (int word = 0; word < kPackedWords; word += kUnroll) {
      ORIEL_UNROLL
      for (int i = 0; i < kUnroll; ++i) {
        if constexpr (P == Pass::kDirect) {
          prefetch_word<S, Panels, Cache>(tile.prefetch, tile.panel_bytes);
          tile.prefetch += tile.prefetch_step;
        }
        add_products<S, P>(in, word + i, tile.weights + i * word_bytes(S), tile.panel_bytes,
                           tile.widened + i * kVectors * kLanes, sums);
      }
      tile.weights += kUnroll * word_bytes(S);
      if constexpr (P == Pass::kWiden || P == Pass::kReuse)
        tile.widened += kUnroll * kVectors * kLanes;
    }
  }

  ORIEL_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ORIEL_UNROLL
    for (int v = 0; v < kVectors; ++v)
      store(sums[r][v], tile.out.of(r, v / kPanelVectors) + v % kPanelVectors * kLanes);
  }
}

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
