// A block of rows is cut into slices of depth, each of which is multiplied by one group of panels
// after another, a register tile at a time. A slice in fp32 is packed first.
#include "compute/cpu/matmul/matmul_kernel.h"

#include <algorithm>
#include <array>

#include "compute/cpu/matmul/matmul_plan.h"
#include "compute/cpu/rows/row_kernels.h"
#include "compute/cpu/runtime/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/matmul/matmul_kernel.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/matmul/matmul_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

// A single tile prefetches this far ahead in each of its panels, up to a limit for them all. Dot
// products of pairs are twice as quick, and heed only that limit.
constexpr int kPrefetchBytes = 2048;
constexpr int kPrefetchBytesInAll = kLanes > 8 ? 8192 : 4096;

// A block that has several tiles but is not tall uses slices so short that a group's weights stay
// in the L1 cache from one tile to the next. Narrow 16-bit panels do so at the usual depth.
constexpr int kShortSliceDepth = kPanelWidth > 16 ? 96 : kMatmulSliceDepth;

// Tiles of pairs run at full speed from the second-level cache, which holds a group's slice and the
// next.
constexpr int kPreparedSliceDepth = 2048;

// On Intel's AVX-512, widening a weight displaces a multiply-add, so a tall block widens it once.
constexpr bool kWidensOnce = kTallPanels > 1;
static_assert(kTallPanels * kPanelWidth * kMatmulSliceDepth <= kMatmulWidenedFloats);

// With few rows, FP8 is widened in slices that stay in the first-level cache.
constexpr int kFp8SliceDepth = 3 * kDepthStep;

using TileFunction = void (*)(const MatmulTile&);

template <Stored S, int Rows = kTileRows, int Panels = tile_panels(Rows)>
TileFunction direct_tile(int rows, int panels) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return direct_tile<S, Rows - 1>(rows, panels);
  }
  if constexpr (Panels > 1) {
    if (panels < Panels) return direct_tile<S, Rows, Panels - 1>(rows, panels);
  }
  return multiply_tile<S, Rows, Panels>;
}

// A tall block's first tile is full, and the others lack at most one row.
template <Stored S>
TileFunction tall_tile(int rows, bool first) {
  constexpr bool kReuses = kWidensOnce && word_bytes(S) < word_bytes(Stored::kF32);
  if constexpr (kReuses) {
    if (first) return multiply_tile<S, kTallRows, kTallPanels, Pass::kWiden>;
  }
  constexpr Stored kRead = kReuses ? Stored::kF32 : S;
  constexpr Pass kPass = kReuses ? Pass::kReuse : Pass::kTall;
  return rows == kTallRows ? multiply_tile<kRead, kTallRows, kTallPanels, kPass>
                           : multiply_tile<kRead, kTallRows - 1, kTallPanels, kPass>;
}

// The last panel may hang over the matrix's edge, so its sums pass through a buffer.
void multiply_ragged_tile(TileFunction multiply, const MatmulTile& tile, int rows, int panels,
                          int last_columns) {
  float buffer[kTileRows][kMaxTilePanels][kPanelWidth] = {};
  const auto columns = [&](int panel) { return panel + 1 < panels ? kPanelWidth : last_columns; };
  for (int r = 0; r < rows; ++r) {
    for (int p = 0; p < panels; ++p) std::copy_n(tile.start.of(r, p), columns(p), buffer[r][p]);
  }
  MatmulTile buffered = tile;
  buffered.start = {buffer[0][0], kMaxTilePanels * kPanelWidth, kPanelWidth};
  buffered.out = {buffer[0][0], kMaxTilePanels * kPanelWidth, kPanelWidth};
  multiply(buffered);
  for (int r = 0; r < rows; ++r) {
    for (int p = 0; p < panels; ++p) std::copy_n(buffer[r][p], columns(p), tile.out.of(r, p));
  }
}

// Calls body(from) with the kDepthStep inputs of a row that start at `input`, padded with zeros.
template <typename Body>
HWY_INLINE void with_step(const float* row, int input, int inputs, const Body& body) {
  if (HWY_LIKELY(input + kDepthStep <= inputs)) return body(row + input);
  float padded[kDepthStep] = {};
  std::copy_n(row + input, inputs - input, padded);
  body(padded);
}

void pack_activations(Tensor in, Range rows, Range inputs, float* to) {
  const hn::CappedTag<float, kPackedWords> words;
  for (int input = inputs.begin; input < inputs.end; input += kDepthStep) {
    for (int r = 0; r < rows.size(); ++r) {
      with_step(row_of(in, rows.begin + r), input, in.cols, [&](const float* from) HWY_ATTR {
        ORIEL_UNROLL
        for (int i = 0; i < kDepthStep; i += static_cast<int>(hn::MaxLanes(words))) {
          const int place = (i / kPackedWords * rows.size() + r) * kPackedWords + i % kPackedWords;
          hn::StoreU(hn::LoadU(words, from + i), words, to + place);
        }
      });
    }
    to += kDepthStep * rows.size();
  }
}

void round_to_pairs([[maybe_unused]] const float* in, [[maybe_unused]] int count,
                    [[maybe_unused]] float* pairs) {
#if HWY_TARGET == HWY_AVX3
  for (int i = 0; i < count; i += kDepthStep)
    with_step(in, i, count,
              [&](const float* from) HWY_ATTR { store_pairs(load(from), pairs + i / 2); });
#endif
}

// Returns the rows' pairs from the first of `inputs` on. Rows that are not prepared are rounded
// now.
PreparedRows pairs_of(Tensor in, PreparedRows prepared, Range inputs, float* scratch) {
  if (prepared.stride > 0) return {prepared.data + 2 * inputs.begin, prepared.stride, in.rows};
  const PreparedRows own{reinterpret_cast<std::byte*>(scratch), pair_bytes(inputs.size()), in.rows};
  for (int r = 0; r < in.rows; ++r) {
    round_to_pairs(row_of(in, r) + inputs.begin, std::min(inputs.end, in.cols) - inputs.begin,
                   reinterpret_cast<float*>(own.row(r)));
  }
  return own;
}

// Turns a slice of FP8 panels into fp32 ones, which the same tiles as fp32's then read.
void widen_fp8(const PackedMatrix& matrix, Range panels, Range inputs, std::size_t prefetch_bytes,
               float* to) {
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    const auto* from =
        reinterpret_cast<const std::int8_t*>(matrix.panel(panel)) + inputs.begin * kPanelWidth;
    for (int input = inputs.begin; input < inputs.end; input += kDepthStep) {
      prefetch_far(from + prefetch_bytes, kDepthStep * kPanelWidth);
      const float* const stored = matrix.scales(panel, input);
      Vec scales[kPanelVectors];
      ORIEL_UNROLL
      for (int v = 0; v < kPanelVectors; ++v)
        scales[v] = hn::Mul(load(stored + v * kLanes), splat(256));
      ORIEL_UNROLL
      for (int i = 0; i < kDepthStep * kPanelVectors; ++i, from += kLanes, to += kLanes) {
        store(hn::Mul(load_e4m3_over_256(from), scales[i % kPanelVectors]), to);
      }
    }
  }
}

// Adds the products over `inputs` to the sums that earlier inputs left in `out`.
template <Stored S>
void multiply_slice(Tensor in, PreparedRows prepared, const PackedMatrix& matrix, Range panels,
                    Range inputs, Tensor out, float* scratch) {
  static constexpr std::array<float, kPanelWidth> kNoBias{};
  constexpr int kWordInputs = S == Stored::kPair ? 2 : 1;
  const int depth = inputs.size() / kWordInputs;
  const bool tall = in.rows >= kTallBlockRows;
  const int tiles = ceil_div(in.rows, tall ? kTallRows : kTileRows);
  if constexpr (S == Stored::kPair) prepared = pairs_of(in, prepared, inputs, scratch);
  std::array<Range, ceil_div(S == Stored::kPair ? kPairedBlockRows : kMatmulBlockRows, kTallRows)>
      tile_rows;
  for (int t = 0; t < tiles; ++t) {
    tile_rows[t] = {ceil_div(in.rows * t, tiles), ceil_div(in.rows * (t + 1), tiles)};
    if constexpr (S != Stored::kPair)
      pack_activations(in, tile_rows[t], inputs, scratch + tile_rows[t].begin * depth);
  }

  const int groups = ceil_div(panels.size(), tall ? kTallPanels : tile_panels(in.rows));
  const bool widened = S == Stored::kF32 && matrix.type() == DType::kF8;
  // A single tile takes one panel from each of several equal stretches of the matrix. It then reads
  // each stretch in order, so neither our prefetching nor the processor's has to restart.
  const bool spread = tiles == 1 && !widened;
  const std::size_t spacing = spread ? groups : 1;
  const std::size_t out_stride = out.stride;
  MatmulTile tile{.in_stride = prepared.stride / sizeof(float),
                  .depth = depth,
                  .panel_bytes = widened ? word_bytes(S) * depth : spacing * matrix.panel_bytes(),
                  .prefetch_step = widened ? 0 : (word_bytes(S) + tiles - 1) / tiles,
                  .widened = scratch + kMatmulPackedFloats,
                  .once = !widened && streams(in.rows, in.cols, matrix.outputs())};
  // These are computed once, since a division for each group would slow short slices measurably.
  const int narrow = panels.size() / groups;
  const int wide_groups = panels.size() % groups;
  const std::size_t ahead = std::min(S == Stored::kPair ? kPrefetchBytesInAll : kPrefetchBytes,
                                     kPrefetchBytesInAll / ceil_div(panels.size(), groups));
  for (int g = 0, first = panels.begin; g < groups; ++g) {
    const int count = narrow + (g < wide_groups ? 1 : 0);
    if (widened) {
      widen_fp8(matrix, {first, first + count}, inputs,
                tiles == 1 ? kPrefetchBytes : count * matrix.panel_bytes(), tile.widened);
      tile.weights = reinterpret_cast<const std::byte*>(tile.widened);
    } else {
      tile.weights = matrix.panel(first) + inputs.begin / kWordInputs * word_bytes(S);
    }
    const int column = first * kPanelWidth;
    const int columns_left =
        out.cols - column - (count - 1) * static_cast<int>(spacing) * kPanelWidth;
    for (int t = 0; t < tiles; ++t) {
      const Range rows = tile_rows[t];
      tile.in = S == Stored::kPair ? reinterpret_cast<const float*>(prepared.row(rows.begin))
                                   : scratch + rows.begin * depth;
      tile.out = {row_of(out, rows.begin) + column, out_stride, spacing * kPanelWidth};
      if (inputs.begin > 0) {
        tile.start = {tile.out.first, out_stride, tile.out.panel_stride};
      } else if (matrix.bias() != nullptr) {
        tile.start = {matrix.bias() + column, 0, tile.out.panel_stride};
      } else {
        tile.start = {kNoBias.data(), 0, 0};
      }

      // A single tile prefetches just ahead of itself. Several tiles split the prefetching of the
      // next group, so that memory is read evenly while they compute.
      const std::size_t share = count * tile.panel_bytes + t * tile.prefetch_step * tile.depth;
      tile.prefetch = tile.weights + (widened ? 0 : tiles == 1 ? ahead : share);
      const TileFunction multiply = tall && count == kTallPanels
                                        ? tall_tile<S>(rows.size(), t == 0)
                                        : direct_tile<S>(rows.size(), count);
      if (columns_left >= kPanelWidth) {
        multiply(tile);
      } else {
        multiply_ragged_tile(multiply, tile, rows.size(), count, columns_left);
      }
    }
    first += spread ? 1 : count;
  }
}

auto slice_function(const PackedMatrix& matrix) {
#if HWY_TARGET == HWY_AVX3
  if (matrix.paired()) return multiply_slice<Stored::kPair>;
#endif
  if (matrix.type() == DType::kBF16) return multiply_slice<Stored::kBF16>;
  return matrix.type() == DType::kF16 ? multiply_slice<Stored::kF16> : multiply_slice<Stored::kF32>;
}

int deepest_slice(const PackedMatrix& matrix, int rows, bool prepared) {
  if (matrix.type() == DType::kF8) return kMatmulSliceDepth;
  if (rows <= kTileRows) return kMatmulPackedFloats / rows;
  if (matrix.paired()) return prepared ? kPreparedSliceDepth : 2 * kMatmulSliceDepth;
  return rows < kTallBlockRows ? kShortSliceDepth : kMatmulSliceDepth;
}

void multiply_in_slices(Tensor in, PreparedRows prepared, const PackedMatrix& matrix, Range panels,
                        int deepest, Tensor out, float* scratch) {
  const int steps = matrix.depth() / kDepthStep;
  const int slices = ceil_div(steps, deepest / kDepthStep);
  for (int s = 0; s < slices; ++s) {
    const Range slice = even_part(steps, slices, s);
    const Range inputs{slice.begin * kDepthStep, slice.end * kDepthStep};
    slice_function(matrix)(in, prepared, matrix, panels, inputs, out, scratch);
  }
}

void multiply(Tensor in, PreparedRows prepared, const PackedMatrix& matrix, Range panels,
              Tensor out, float* scratch) {
  if (matrix.type() != DType::kF8 || in.rows > kTileRows) {
    return multiply_in_slices(in, prepared, matrix, panels,
                              deepest_slice(matrix, in.rows, prepared.stride > 0), out, scratch);
  }
  // FP8 with few rows takes one tile's panels at a time, so that memory is read in order.
  for (int first = panels.begin; first < panels.end; first += tile_panels(in.rows)) {
    const Range some{first, std::min(first + tile_panels(in.rows), panels.end)};
    multiply_in_slices(in, prepared, matrix, some, kFp8SliceDepth, out, scratch);
  }
}

constexpr MatmulKernel kKernels[] = {
    {{kLanes, kPanelWidth}, multiply},
    {{kLanes, kPanelWidth, /*pairs=*/true}, multiply, round_to_pairs}};

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const oriel::cpu::MatmulKernel& oriel::cpu::matmul_kernel(Isa isa) {
  return (*ORIEL_FOR_ISA(isa, kKernels))[isa == Isa::kAvx512Bf16 ? 1 : 0];
}
#endif
