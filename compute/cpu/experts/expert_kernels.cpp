#include "compute/cpu/experts/expert_kernels.h"

#include <algorithm>
#include <array>

#include "compute/cpu/rows/row_kernels.h"
#include "compute/cpu/runtime/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/experts/expert_kernels.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/matmul/mxfp4_pair_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

// Widened runs stay in the first-level cache, and a slice of the activations in the second.
constexpr int kRunsAtOnce = 2;
constexpr int kSliceRuns = kMatmulSliceDepth / kMxfp4Run;

template <int Rows = kDirectRows>
auto direct_mxfp4_tile(int rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return direct_mxfp4_tile<Rows - 1>(rows);
  }
  return &multiply_direct<Rows>;
}

// Rows are shared evenly among the tiles, so none has fewer than this.
constexpr int kFewestWidenedRows = std::min(kDirectRows + 1, (kWidenedRows + 1) / 2);

template <int Rows = kWidenedRows>
auto widened_mxfp4_tile(int rows) {
  if constexpr (Rows > kFewestWidenedRows) {
    if (rows < Rows) return widened_mxfp4_tile<Rows - 1>(rows);
  }
  return &multiply_widened<Rows>;
}

Mxfp4Tile tile_at(Tensor in, Tensor out, int row, int word, int panel) {
  return {row_of(in, row) + word, static_cast<std::size_t>(in.stride),
          row_of(out, row) + panel * kRunWidth, static_cast<std::size_t>(out.stride)};
}

void start_from_bias(const Mxfp4Matrix& matrix, int panel, Tensor out) {
  const int column = panel * kRunWidth;
  for (int r = 0; r < out.rows; ++r) {
    ORIEL_UNROLL
    for (int c = column; c < column + kRunWidth; c += kLanes) {
      store(load(matrix.bias() + c), row_of(out, r) + c);
    }
  }
}

// The tiles share the fetching of the next panel, so that memory is read evenly while they compute.
void multiply_many_rows(Tensor in, const Mxfp4Matrix& matrix, Range panels, Tensor out) {
  const int tiles = ceil_div(in.rows, kWidenedRows);
  const int short_rows = in.rows / tiles;
  const int long_tiles = in.rows % tiles;
  const std::array multiply{widened_mxfp4_tile(short_rows), widened_mxfp4_tile(short_rows + 1)};
  const std::size_t prefetch_step = ceil_div(kRunBytes, tiles * kRunSteps);
  WidenedRun widened[kRunsAtOnce];
  for (int slice = 0; slice < matrix.runs(); slice += kSliceRuns) {
    const int end = std::min(slice + kSliceRuns, matrix.runs());
    for (int panel = panels.begin; panel < panels.end; ++panel) {
      if (slice == 0) start_from_bias(matrix, panel, out);
      const std::byte* const next = panel + 1 < panels.end
                                        ? matrix.panel(panel + 1)
                                        : matrix.panel(panels.begin) + (end - slice) * kRunBytes;
      for (int run = slice; run < end; run += kRunsAtOnce) {
        const int count = std::min(kRunsAtOnce, end - run);
        for (int i = 0; i < count; ++i)
          widen(matrix.panel(panel) + (run + i) * kRunBytes, widened[i]);
        const std::byte* prefetch = next + run * kRunBytes;
        for (int t = 0, row = 0; t < tiles; ++t, prefetch += count * kRunSteps * prefetch_step) {
          const int extra = t < long_tiles ? 1 : 0;
          multiply[extra](tile_at(in, out, row, run * kMxfp4Run, panel), widened, count, prefetch,
                          prefetch_step);
          row += short_rows + extra;
        }
      }
    }
  }
}

void multiply_mxfp4(Tensor in, const Mxfp4Matrix& matrix, Range panels, Tensor out) {
  if (in.rows > kDirectRows) return multiply_many_rows(in, matrix, panels, out);
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    start_from_bias(matrix, panel, out);
    direct_mxfp4_tile(in.rows)(tile_at(in, out, 0, 0, panel), matrix.panel(panel), matrix.runs());
  }
}

#if HWY_TARGET == HWY_AVX3
template <bool Alone, int Rows = kPairTileRows>
auto pair_tile(int rows) {
  if constexpr (Rows > (Alone ? 1 : kPairTileRows / 2)) {
    if (rows < Rows) return pair_tile<Alone, Rows - 1>(rows);
  }
  return &multiply_pairs<Rows, Alone>;
}

// A lone tile prefetches just ahead of itself. Several share the fetching of the next panel.
void multiply_mxfp4_pairs(Tensor in, const Mxfp4Matrix& matrix, Range panels, Tensor out) {
  constexpr std::size_t kCodesAhead = 8192;
  const int tiles = ceil_div(in.rows, kPairTileRows);
  const std::size_t step = round_up(ceil_div(kRunBytes, tiles), 4);
  const std::size_t ahead = tiles > 1 ? matrix.panel_bytes() : kCodesAhead;
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    start_from_bias(matrix, panel, out);
    for (int t = 0; t < tiles; ++t) {
      const Range rows = even_part(in.rows, tiles, t);
      const auto multiply =
          tiles > 1 ? pair_tile<false>(rows.size()) : pair_tile<true>(rows.size());
      multiply(tile_at(in, out, rows.begin, 0, panel), matrix.panel(panel), matrix.runs(),
               matrix.panel(panel) + ahead + t * step * matrix.runs(), step);
    }
  }
}
#else
constexpr auto multiply_mxfp4_pairs = nullptr;
#endif

void split_pairs(const float* pairs, int count, float* even, float* odd) {
  for (int i = 0; i < count; i += kLanes) {
    Vec first;
    Vec second;
    hn::LoadInterleaved2(Floats(), pairs + 2 * i, first, second);
    store(first, even + i);
    store(second, odd + i);
  }
}

// Unlike Min, it keeps a NaN on every target.
HWY_INLINE Vec at_most(Vec x, Vec limit) { return hn::IfThenElse(hn::Gt(x, limit), limit, x); }

void clamped_swiglu(const float* gate, const float* up, int count, float limit, float* out) {
  const Vec most = splat(limit);
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    const Vec g = at_most(load_up_to(gate + i, left), most);
    const Vec u = at_most(hn::Neg(at_most(hn::Neg(load_up_to(up + i, left)), most)), most);
    const Vec gated = hn::Mul(g, sigmoid(hn::Mul(g, splat(1.702F))));
    store_up_to(hn::Mul(gated, hn::Add(u, splat(1))), out + i, left);
  }
}

void add_weighted(const float* in, int count, float weight, float* to) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    const Vec sum = hn::MulAdd(load_up_to(in + i, left), splat(weight), load_up_to(to + i, left));
    store_up_to(sum, to + i, left);
  }
}

constexpr ExpertKernels kExpertKernels[] = {
    {kMxfp4Layout, multiply_mxfp4, split_pairs, clamped_swiglu, add_weighted},
    {{kLanes, Mxfp4Lookup::kPairs},
     multiply_mxfp4_pairs,
     split_pairs,
     clamped_swiglu,
     add_weighted}};

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const oriel::cpu::ExpertKernels& oriel::cpu::expert_kernels(Isa isa) {
  return (*ORIEL_FOR_ISA(isa, kExpertKernels))[isa == Isa::kAvx512Bf16 ? 1 : 0];
}
#endif
