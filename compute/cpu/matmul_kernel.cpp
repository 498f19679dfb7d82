// A block of rows is cut into slices of depth, each of which is packed and then multiplied by one
// group of panels after another, a register tile at a time.
#include "compute/cpu/matmul_kernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "compute/cpu/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/matmul_kernel.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/matmul_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPrefetchBytes = 2048;

// From this many rows on a block is tall: arithmetic is its limit, not memory.
constexpr int kTallBlockRows = 48;

// On Intel's AVX-512, widening a weight takes the place of a multiply-add.
constexpr bool kWidensOnce = kTallPanels > 1;
static_assert(kTallPanels * kPanelWidth * kMatmulSliceDepth <= kMatmulWidenedFloats);

using TileFunction = void (*)(const MatmulTile&);

template <DType Type, int Rows = kTileRows, int Panels = tile_panels(Rows)>
TileFunction direct_tile(int rows, int panels) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return direct_tile<Type, Rows - 1>(rows, panels);
  }
  if constexpr (Panels > 1) {
    if (panels < Panels) return direct_tile<Type, Rows, Panels - 1>(rows, panels);
  }
  return multiply_tile<Type, Rows, Panels>;
}

// A tall block's first tile is full, and the others lack at most one row.
template <DType Type>
TileFunction tall_tile(int rows, bool first) {
  constexpr bool kReuses = kWidensOnce && Type != DType::kF32;
  if constexpr (kReuses) {
    if (first) return multiply_tile<Type, kTallRows, kTallPanels, Pass::kWiden>;
  }
  constexpr DType kRead = kReuses ? DType::kF32 : Type;
  constexpr Pass kPass = kReuses ? Pass::kReuse : Pass::kTall;
  return rows == kTallRows ? multiply_tile<kRead, kTallRows, kTallPanels, kPass>
                           : multiply_tile<kRead, kTallRows - 1, kTallPanels, kPass>;
}

// The last panel may hang over the matrix's edge, so its sums pass through a buffer.
void multiply_ragged_tile(TileFunction multiply, MatmulTile tile, int rows, int columns) {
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
      ORIEL_UNROLL
      for (int i = input; i < input + kDepthStep; i += kLanes, to += kLanes) {
        store(i < in.cols ? load_up_to(row + i, in.cols - i) : splat(0), to);
      }
    }
  }
}

// Adds the products over `inputs` to the sums that earlier inputs left in `out`.
template <DType Type>
void multiply_slice(Tensor in, const PackedMatrix& matrix, Range panels, Range inputs, Tensor out,
                    float* scratch) {
  static constexpr std::array<float, kMaxTilePanels * kPanelWidth> kNoBias{};
  constexpr std::size_t kInputBytes = kPanelWidth * size_of(Type);
  const bool tall = in.rows >= kTallBlockRows;
  const int tiles = ceil_div(in.rows, tall ? kTallRows : kTileRows);
  std::array<Range, ceil_div(kMatmulBlockRows, kTallRows)> tile_rows;
  for (int t = 0; t < tiles; ++t) {
    tile_rows[t] = {ceil_div(in.rows * t, tiles), ceil_div(in.rows * (t + 1), tiles)};
    pack_activations(in, tile_rows[t], inputs, scratch + tile_rows[t].begin * inputs.size());
  }

  const int groups = ceil_div(panels.size(), tall ? kTallPanels : tile_panels(in.rows));
  MatmulTile tile{.depth = inputs.size(),
                  .panel_bytes = matrix.panel_bytes(),
                  .out_stride = static_cast<std::size_t>(out.stride),
                  .prefetch_step = (kInputBytes + tiles - 1) / tiles,
                  .widened = scratch + kMatmulPackedFloats};
  for (int g = 0; g < groups; ++g) {
    const Range group = even_part(panels.size(), groups, g);
    const int column = (panels.begin + group.begin) * kPanelWidth;
    const float* const bias = matrix.bias() != nullptr ? matrix.bias() + column : kNoBias.data();
    tile.weights = matrix.panel(panels.begin + group.begin) + inputs.begin * kInputBytes;
    for (int t = 0; t < tiles; ++t) {
      const Range rows = tile_rows[t];
      tile.in = scratch + rows.begin * inputs.size();
      tile.out = static_cast<float*>(out.data) + rows.begin * tile.out_stride + column;
      tile.start = inputs.begin == 0 ? bias : tile.out;
      tile.start_stride = inputs.begin == 0 ? 0 : tile.out_stride;

      // A lone tile fetches just ahead of itself. Several share the fetching of the next group, so
      // that memory is read evenly while they compute.
      const std::size_t share =
          group.size() * tile.panel_bytes + t * tile.prefetch_step * tile.depth;
      tile.prefetch = tile.weights + (tiles == 1 ? kPrefetchBytes : share);
      const TileFunction multiply = tall && group.size() == kTallPanels
                                        ? tall_tile<Type>(rows.size(), t == 0)
                                        : direct_tile<Type>(rows.size(), group.size());
      if (column + group.size() * kPanelWidth <= out.cols) {
        multiply(tile);
      } else {
        multiply_ragged_tile(multiply, tile, rows.size(), out.cols - column);
      }
    }
  }
}

auto slice_function(DType type) {
  if (type == DType::kBF16) return multiply_slice<DType::kBF16>;
  return type == DType::kF16 ? multiply_slice<DType::kF16> : multiply_slice<DType::kF32>;
}

void multiply(Tensor in, const PackedMatrix& matrix, Range panels, Tensor out, float* scratch) {
  const int deepest = in.rows >= kTallBlockRows ? kMatmulSliceDepth : kMatmulPackedFloats / in.rows;
  const int steps = matrix.depth() / kDepthStep;
  const int slices = ceil_div(steps, deepest / kDepthStep);
  for (int s = 0; s < slices; ++s) {
    const Range slice = even_part(steps, slices, s);
    const Range inputs{slice.begin * kDepthStep, slice.end * kDepthStep};
    slice_function(matrix.type())(in, matrix, panels, inputs, out, scratch);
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
