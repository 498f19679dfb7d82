// A register tile is kTileRows rows by one panel: 12 x 32 on AVX-512, 6 x 16 on AVX2 and NEON. For
// each input it loads the panel's weights, widens them to fp32, and multiplies them by each row's
// activation. With very few rows a tile spans several panels, to keep enough sums in flight.
//
// Activations are packed as [depth / 16][rows][16], so that a tile reads one stream at fixed
// offsets, whatever their stride was.
#include "compute/cpu/matmul_kernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "compute/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/matmul_kernel.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kLanes >= 8 ? 2 : 4;
constexpr int kPanelWidth = kPanelVectors * kLanes;
constexpr int kTileRows = kRegisters * 3 / 4 / kPanelVectors;
constexpr int kMaxTilePanels = 8 / kPanelVectors;
constexpr int kPrefetchBytes = 2048;

constexpr int tile_panels(int rows) {
  return rows == 1 ? kMaxTilePanels : rows <= 3 ? kMaxTilePanels / 2 : 1;
}

struct Tile {
  const float* in = nullptr;  // Packed.
  int depth = 0;
  const std::byte* weights = nullptr;
  std::size_t panel_bytes = 0;
  const float* start = nullptr;  // The sums so far.
  std::size_t start_stride = 0;
  float* out = nullptr;
  std::size_t out_stride = 0;
  const std::byte* prefetch = nullptr;
  std::size_t prefetch_step = 0;  // For each input.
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

template <DType Type, int Rows, int Panels>
void multiply_tile(const Tile& tile) {
  constexpr int kVectors = Panels * kPanelVectors;
  constexpr std::size_t kVectorBytes = kLanes * size_of(Type);
  Vec sums[Rows][kVectors];
  ORIEL_UNROLL for (int r = 0; r < Rows; ++r) {
    ORIEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = load(tile.start + r * tile.start_stride + v * kLanes);
    }
  }

  const std::byte* weights = tile.weights;
  const std::byte* prefetch = tile.prefetch;
  const float* const end = tile.in + tile.depth * Rows;
  for (const float* line = tile.in; line != end; line += kDepthStep * Rows) {
    for (const float* in = line; in != line + kDepthStep; ++in) {
      ORIEL_UNROLL for (int v = 0; v < kVectors; v += 2) {
        const std::size_t panel = v / kPanelVectors * tile.panel_bytes;
        if (v % kPanelVectors == 0) {
          __builtin_prefetch(prefetch + panel);
          if (kPanelVectors * kVectorBytes > 64) __builtin_prefetch(prefetch + panel + 64);
        }
        Vec first;
        Vec second;
        load_two_vectors<Type>(weights + panel + v % kPanelVectors * kVectorBytes, first, second);
        ORIEL_UNROLL for (int r = 0; r < Rows; ++r) {
          const Vec x = splat(in[r * kDepthStep]);
          sums[r][v] = hn::MulAdd(x, first, sums[r][v]);
          sums[r][v + 1] = hn::MulAdd(x, second, sums[r][v + 1]);
        }
      }
      weights += kPanelVectors * kVectorBytes;
      prefetch += tile.prefetch_step;
    }
  }

  float* const out = tile.out;
  const std::size_t out_stride = tile.out_stride;
  ORIEL_UNROLL for (int r = 0; r < Rows; ++r) {
    ORIEL_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(sums[r][v], out + r * out_stride + v * kLanes);
    }
  }
}

using TileFunction = void (*)(const Tile&);

template <DType Type, int Rows = kTileRows, int Panels = tile_panels(Rows)>
TileFunction tile_function(int rows, int panels) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tile_function<Type, Rows - 1>(rows, panels);
  }
  if constexpr (Panels > 1) {
    if (panels < Panels) return tile_function<Type, Rows, Panels - 1>(rows, panels);
  }
  return multiply_tile<Type, Rows, Panels>;
}

TileFunction tile_function(DType type, int rows, int panels) {
  if (type == DType::kBF16) return tile_function<DType::kBF16>(rows, panels);
  if (type == DType::kF16) return tile_function<DType::kF16>(rows, panels);
  return tile_function<DType::kF32>(rows, panels);
}

// The last panel may hang over the matrix's edge, so its sums pass through a buffer.
void multiply_ragged_tile(TileFunction multiply, Tile tile, int rows, int columns) {
  constexpr int kStride = kMaxTilePanels * kPanelWidth;
  float buffer[kTileRows][kStride] = {};
  for (int r = 0; r < rows; ++r)
    std::copy_n(tile.start + r * tile.start_stride, columns, buffer[r]);
  float* const out = std::exchange(tile.out, buffer[0]);
  const std::size_t out_stride = std::exchange(tile.out_stride, kStride);
  tile.start = buffer[0];
  tile.start_stride = kStride;
  multiply(tile);
  for (int r = 0; r < rows; ++r) std::copy_n(buffer[r], columns, out + r * out_stride);
}

void pack_activations(Tensor in, Range rows, Range inputs, float* to) {
  const float* const from = static_cast<const float*>(in.data);
  for (int input = inputs.begin; input < inputs.end; input += kDepthStep) {
    for (int r = rows.begin; r < rows.end; ++r) {
      const float* const row = from + static_cast<std::size_t>(r) * in.stride;
      ORIEL_UNROLL for (int i = input; i < input + kDepthStep; i += kLanes, to += kLanes) {
        store(i < in.cols ? load_up_to(row + i, in.cols - i) : splat(0), to);
      }
    }
  }
}

// Adds the products over `inputs` to the sums that earlier inputs left in `out`.
void multiply_slice(Tensor in, const PackedMatrix& matrix, Range panels, Range inputs, Tensor out,
                    float* scratch) {
  static constexpr std::array<float, kMaxTilePanels * kPanelWidth> kNoBias{};
  const int tiles = ceil_div(in.rows, kTileRows);
  std::array<Range, ceil_div(kMatmulBlockRows, kTileRows)> tile_rows;
  for (int t = 0; t < tiles; ++t) {
    tile_rows[t] = even_part(in.rows, tiles, t);
    pack_activations(in, tile_rows[t], inputs, scratch + tile_rows[t].begin * inputs.size());
  }

  const std::size_t input_bytes = kPanelWidth * size_of(matrix.type());
  const int groups = ceil_div(panels.size(), tile_panels(in.rows));
  Tile tile{.depth = inputs.size(), .panel_bytes = matrix.panel_bytes()};
  tile.out_stride = out.stride;
  tile.prefetch_step = (input_bytes + tiles - 1) / tiles;
  for (int g = 0; g < groups; ++g) {
    const Range group = even_part(panels.size(), groups, g);
    const int column = (panels.begin + group.begin) * kPanelWidth;
    tile.weights = matrix.panel(panels.begin + group.begin) + inputs.begin * input_bytes;
    for (int t = 0; t < tiles; ++t) {
      const Range rows = tile_rows[t];
      tile.in = scratch + rows.begin * inputs.size();
      tile.out = static_cast<float*>(out.data) + rows.begin * tile.out_stride + column;
      const float* const bias = matrix.bias() != nullptr ? matrix.bias() + column : kNoBias.data();
      tile.start = inputs.begin == 0 ? bias : tile.out;
      tile.start_stride = inputs.begin == 0 ? 0 : tile.out_stride;

      // A lone tile fetches just ahead of itself. Several share the fetching of the next panel, so
      // that memory is read evenly while they compute.
      tile.prefetch =
          tile.weights +
          (tiles == 1 ? kPrefetchBytes : tile.panel_bytes + t * tile.prefetch_step * tile.depth);
      const TileFunction multiply = tile_function(matrix.type(), rows.size(), group.size());
      if (column + group.size() * kPanelWidth <= out.cols) {
        multiply(tile);
      } else {
        multiply_ragged_tile(multiply, tile, rows.size(), out.cols - column);
      }
    }
  }
}

void multiply(Tensor in, const PackedMatrix& matrix, Range panels, Tensor out, float* scratch) {
  const int steps = matrix.depth() / kDepthStep;
  const int slices = ceil_div(steps, kMatmulScratchFloats / kDepthStep / in.rows);
  for (int s = 0; s < slices; ++s) {
    const Range slice = even_part(steps, slices, s);
    multiply_slice(in, matrix, panels, {slice.begin * kDepthStep, slice.end * kDepthStep}, out,
                   scratch);
  }
}

constexpr MatmulKernel kKernel{{kLanes, kPanelWidth}, multiply};

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const oriel::cpu::MatmulKernel& oriel::cpu::matmul_kernel(Isa isa) {
  return *ORIEL_FOR_ISA(isa, kKernel);
}
#endif
