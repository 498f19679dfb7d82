// Each panel is cut into slices of depth. A slice's scales are widened and its codes unpacked, and
// then the rows pass over it a register tile at a time.
#include "compute/cpu/matmul/integer_kernel.h"

#include <algorithm>

#include "compute/cpu/runtime/dispatch.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/matmul/integer_kernel.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/matmul/integer_activations-inl.h"
#include "compute/cpu/matmul/integer_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

static_assert(kIntegerWidth <= kWidestIntegerPanel);

constexpr int kCodesAhead = 4096;  // Bytes.

// Unpacking in each tile is nearly free on Zen, whose logic units are not those that multiply.
int most_packed_rows() { return is_wide_zen() ? 4 * kPackedTileRows : kPackedTileRows; }

using IntegerTileFunction = void (*)(const IntegerTile&);

template <bool Fused, int Rows = kPackedTileRows>
IntegerTileFunction packed_tile(const IntegerShape& shape, int rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return packed_tile<Fused, Rows - 1>(shape, rows);
  }
  using enum CodeValues;
  if (shape.values() == kIq4) return multiply_packed_tile<4, Fused, Rows, kIq4>;
  if (shape.values() == kTwiceE2m1) return multiply_half_unit_tile<4, Fused, Rows, kTwiceE2m1>;
  if (shape.run == kHalfUnitInputs) return multiply_half_unit_tile<6, Fused, Rows>;
  const int bits = shape.format.bits;
  if (bits == 4) return multiply_packed_tile<4, Fused, Rows>;
  return bits == 5 ? multiply_packed_tile<5, Fused, Rows> : multiply_packed_tile<6, Fused, Rows>;
}

// Rows are split evenly among the tiles, so a tile of unpacked codes has at least this many.
constexpr int kFewestUnpackedRows = std::min(kPackedTileRows + 1, (kIntegerTileRows + 1) / 2);

template <bool Wide, bool Fused, int Rows = kIntegerTileRows>
IntegerTileFunction byte_tile(int rows) {
  if constexpr (Rows > (Wide ? 1 : kFewestUnpackedRows)) {
    if (rows < Rows) return byte_tile<Wide, Fused, Rows - 1>(rows);
  }
  return multiply_byte_tile<Wide, Fused, Rows>;
}

HWY_INLINE Vec load_scales(const std::byte* from, int at, const IntegerShape& shape) {
  if (shape.rotated) return hn::ConvertTo(Floats(), load_widened<std::int8_t>(from + at));
  if (shape.format.scale_type == DType::kF32)
    return load(reinterpret_cast<const float*>(from) + at);
  if (shape.format.scale_type == DType::kF16)
    return load_f16(reinterpret_cast<const std::uint16_t*>(from) + at);
  const auto bits = hn::BitCast(Words(), load_widened<std::uint16_t>(from + 2 * at));
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(bits));
}

// Writes each run's scales as fp32, and for an asymmetric format also scale * (middle code - zero).
void widen_scales(const IntegerSection& section, int panel, Range runs, IntegerScratch& scratch) {
  const IntegerShape shape = section.shape();
  const std::size_t bytes = shape.scale_bytes() * kIntegerWidth;
  const IntVec middle = splat_int(1 << (shape.format.bits - 1));
  int group = runs.begin / shape.group_runs;
  for (int i = 0; i < runs.size(); ++i) {
    if (runs.begin + i == (group + 1) * shape.group_runs) ++group;
    const std::byte* const from = section.scales(panel, group);
    const std::byte* const zeros = shape.format.symmetric ? nullptr : section.zeros(panel, group);
    prefetch_far(from + kScalesAhead * shape.scale_bytes(), bytes);
    if (zeros != nullptr) prefetch_far(zeros + kScalesAhead);
    ORIEL_UNROLL
    for (int at = 0; at < kIntegerWidth; at += kLanes) {
      const Vec scales = load_scales(from, at, shape);
      store(scales, scratch.scales + i * kIntegerWidth + at);
      if (zeros == nullptr) continue;
      const IntVec distance = hn::Sub(middle, load_widened<std::uint8_t>(zeros + at));
      store(hn::Mul(scales, hn::ConvertTo(Floats(), distance)),
            scratch.zeros + i * kIntegerWidth + at);
    }
  }
}

// The same for runs that are whole blocks of factors. Here a run's zero-point term is
// scale * middle code - minimum.
template <bool Minimums>
void widen_factors(const IntegerSection& section, int panel, Range runs, IntegerScratch& scratch) {
  const int block_runs = section.shape().block_runs;
  const Vec middle = splat(static_cast<float>(1 << (section.shape().format.bits - 1)));
  const auto* halves =
      reinterpret_cast<const std::uint16_t*>(section.block_scales(panel, runs.begin / block_runs));
  const std::byte* const factors = section.scales(panel, runs.begin);
  const std::byte* const minimums = Minimums ? section.zeros(panel, runs.begin) : nullptr;
  constexpr int kHalves = (Minimums ? 2 : 1) * kIntegerWidth;
  const int span = block_runs * kIntegerWidth;
  for (int first = 0; first < runs.size() * kIntegerWidth; first += span, halves += kHalves) {
    prefetch_far(halves + kScalesAhead / 4, 2 * kHalves);
    prefetch_far(factors + first + kScalesAhead, span);
    if constexpr (Minimums) prefetch_far(minimums + (first + kScalesAhead) / 2, span / 2);
    ORIEL_UNROLL
    for (int lane = 0; lane < kIntegerWidth; lane += kLanes) {
      const Vec scale = load_f16(halves + lane);
      const Vec minimum_scale = load_f16(halves + kHalves - kIntegerWidth + lane);
      const auto widen = [&](int at, IntVec low_minimum) HWY_ATTR {
        IntVec factor = load_widened<std::int8_t>(factors + at);
        const IntVec top = hn::And(hn::ShiftRight<2>(factor), splat_int(48));
        if constexpr (Minimums) factor = hn::And(factor, splat_int(63));
        const Vec step = hn::Mul(scale, hn::ConvertTo(Floats(), factor));
        store(step, scratch.scales + at);
        if constexpr (Minimums) {
          const Vec minimum = hn::ConvertTo(Floats(), hn::Or(top, low_minimum));
          store(hn::NegMulAdd(minimum_scale, minimum, hn::Mul(step, middle)), scratch.zeros + at);
        }
      };
      for (int pair = first; pair < first + span; pair += 2 * kIntegerWidth) {
        const IntVec both =
            Minimums ? load_widened<std::uint8_t>(minimums + pair / 2 + lane) : splat_int(0);
        widen(pair + lane, hn::And(both, splat_int(15)));
        widen(pair + kIntegerWidth + lane, hn::ShiftRight<4>(both));
      }
    }
  }
}

// The same for scales in e4m3.
void widen_e4m3(const IntegerSection& section, int panel, Range runs, IntegerScratch& scratch) {
  const auto* const from = reinterpret_cast<const std::int8_t*>(section.scales(panel, runs.begin));
  const int count = runs.size() * kIntegerWidth;
  prefetch_far(from + kScalesAhead, count);
  for (int at = 0; at < count; at += kLanes) {
    store(hn::Mul(load_e4m3_over_256(from + at), splat(256)), scratch.scales + at);
  }
}

HWY_INLINE void widen_any(const IntegerSection& section, int panel, Range runs,
                          IntegerScratch& scratch) {
  const IntegerShape& shape = section.shape();
  if (shape.has_factors()) {
    if (shape.format.symmetric) return widen_factors<false>(section, panel, runs, scratch);
    return widen_factors<true>(section, panel, runs, scratch);
  }
  if (shape.values() == CodeValues::kTwiceE2m1) return widen_e4m3(section, panel, runs, scratch);
  widen_scales(section, panel, runs, scratch);
}

auto unpacker_for(const IntegerShape& shape) {
  using enum CodeValues;
  if (shape.values() == kIq4) return &unpack_units<4, kIq4>;
  if (shape.values() == kTwiceE2m1) return &unpack_units<4, kTwiceE2m1>;
  const int bits = shape.format.bits;
  return bits == 4 ? &unpack_units<4> : bits == 5 ? &unpack_units<5> : &unpack_units<6>;
}

// The zero-point terms have their own sums, so that slicing cannot change the order of additions.
void add_zeros(PreparedRows in, const IntegerShape& shape, Range runs, IntegerScratch& scratch) {
  for (int r = 0; r < in.rows; ++r) {
    const auto* const own =
        reinterpret_cast<const ActivationRun*>(in.row(r) + shape.depth) + runs.begin;
    float* const to = scratch.zero_sums + r * kIntegerWidth;
    Vec sums[kIntegerVectors];
    ORIEL_UNROLL
    for (int v = 0; v < kIntegerVectors; ++v)
      sums[v] = runs.begin == 0 ? splat(0) : load(to + v * kLanes);
    for (int i = 0; i < runs.size(); ++i) {
      ORIEL_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v) {
        const Vec zeros = load(scratch.zeros + i * kIntegerWidth + v * kLanes);
        sums[v] = hn::MulAdd(zeros, splat(own[i].sum), sums[v]);
      }
    }
    ORIEL_UNROLL
    for (int v = 0; v < kIntegerVectors; ++v) store(sums[v], to + v * kLanes);
  }
}

// Writes those of a panel's outputs that are among `outputs`, and clears its sums.
void write_panel(PreparedRows in, const IntegerSection& section, int panel, Range outputs,
                 Tensor out, IntegerScratch& scratch) {
  const int first = panel * kIntegerWidth;
  const Range own{std::max(outputs.begin, first), std::min(outputs.end, first + kIntegerWidth)};
  const bool whole = own.size() == kIntegerWidth;
  const bool symmetric = section.shape().format.symmetric;
  const std::size_t offset_at = section.shape().offset_at();
  Vec scales[kIntegerVectors];
  Vec bias[kIntegerVectors];
  ORIEL_UNROLL
  for (int v = 0; v < kIntegerVectors; ++v) {
    scales[v] = load(section.row_scales() + first + v * kLanes);
    bias[v] = section.bias() != nullptr ? load(section.bias() + first + v * kLanes) : splat(0);
  }
  for (int r = 0; r < in.rows; ++r) {
    const Vec offset = splat(*reinterpret_cast<const float*>(in.row(r) + offset_at));
    float* const row = static_cast<float*>(out.data) + static_cast<std::size_t>(r) * out.stride;
    float ragged[kIntegerWidth];
    float* const to = whole ? row + first : ragged;
    ORIEL_UNROLL
    for (int v = 0; v < kIntegerVectors; ++v) {
      const int at = r * kIntegerWidth + v * kLanes;
      Vec sum = load(scratch.sums + at);
      if (!symmetric) sum = hn::Add(sum, load(scratch.zero_sums + at));
      store(hn::MulAdd(sum, scales[v], hn::Add(bias[v], offset)), to + v * kLanes);
      store(splat(0), scratch.sums + at);
    }
    if (!whole) std::copy_n(ragged + (own.begin - first), own.size(), row + own.begin);
  }
}

template <bool Fused>
void multiply_integers(PreparedRows in, const IntegerSection& section, Range outputs, Tensor out,
                       IntegerScratch& scratch) {
  const IntegerShape& shape = section.shape();
  const int bits = shape.format.bits;
  const bool packed = bits < 8 && in.rows <= most_packed_rows();
  const bool unpacks = bits < 8 && !packed;
  const auto unpack = unpacker_for(shape);
  const auto tile_of = [&](int rows) {
    if (packed) return packed_tile<Fused>(shape, rows);
    const bool wide = shape.multiplied_bits() == 8;
    return wide ? byte_tile<true, Fused>(rows) : byte_tile<false, Fused>(rows);
  };
  const int tiles = ceil_div(in.rows, packed ? kPackedTileRows : kIntegerTileRows);
  const int short_rows = in.rows / tiles;
  const int long_tiles = in.rows % tiles;
  const IntegerTileFunction multiply[] = {tile_of(short_rows), tile_of(short_rows + 1)};

  const int fitting = kIntegerSliceCodes / (kIntegerWidth * shape.run);
  const int most = unpacks || tiles > 1 ? std::min(fitting, kIntegerSliceRuns) : kIntegerSliceRuns;
  const int blocks = shape.runs() / shape.block_runs;
  // Memory would stand idle while a lone tile's scales were widened, so it reads bytes itself.
  const bool reads_scales = shape.rotated && in.rows <= kPackedTileRows;
  const int slice_runs =
      reads_scales ? shape.runs()
                   : shape.block_runs * ceil_div(blocks, ceil_div(blocks, most / shape.block_runs));
  const int step_bytes = static_cast<int>(kStepBytes) * bits / 8;
  const bool once = streams(in.rows, section.inputs(), section.outputs());
  // A single tile that reads the panel directly prefetches just ahead of itself. Otherwise the
  // tiles split the prefetching of the next slice, so that memory is read at an even rate.
  const int ahead = (once || (packed && in.rows > 2) ? 2 : 1) * kCodesAhead +
                    (unpacks || tiles > 1 ? slice_runs * shape.run / 4 * step_bytes : 0);
  IntegerTile tile{.in_stride = in.stride,
                   .run_inputs = shape.run,
                   .scales = scratch.scales,
                   .prefetch_step = static_cast<std::size_t>(ceil_div(step_bytes, tiles)),
                   .once = once};
  std::fill_n(scratch.sums, in.rows * kIntegerWidth, 0.0F);
  for (int panel = outputs.begin / kIntegerWidth; panel * kIntegerWidth < outputs.end; ++panel) {
    prefetch_far(section.row_scales() + panel * kIntegerWidth, sizeof(float) * kIntegerWidth);
    for (int first = 0; first < shape.runs(); first += slice_runs) {
      const Range runs{first, std::min(first + slice_runs, shape.runs())};
      const int inputs = runs.size() * shape.run;
      if (reads_scales) {
        tile.byte_scales = reinterpret_cast<const std::int8_t*>(section.scales(panel, 0));
      } else {
        widen_any(section, panel, runs, scratch);
      }
      tile.run_count = runs.size();
      tile.codes = section.codes(panel, first * shape.run);
      tile.prefetch = tile.codes + ahead;
      if (unpacks) {
        unpack(tile.codes, inputs / kUnitInputs, scratch.codes);
        tile.codes = scratch.codes;
      }
      for (int t = 0, row = 0; t < tiles; ++t) {
        const int extra = t < long_tiles ? 1 : 0;
        tile.in = in.row(row) + first * shape.run;
        tile.runs = in.row(row) + shape.depth + first * sizeof(ActivationRun);
        tile.sums = scratch.sums + row * kIntegerWidth;
        multiply[extra](tile);
        tile.prefetch += tile.prefetch_step * (inputs / 4);
        row += short_rows + extra;
      }
      if (!shape.format.symmetric) add_zeros(in, shape, runs, scratch);
    }
    write_panel(in, section, panel, outputs, out, scratch);
  }
}

constexpr IntegerKernel kPlainKernel{kIntegerWidth, quantize_row, multiply_integers<false>};
constexpr IntegerKernel kFusedKernel{kIntegerWidth, quantize_row, multiply_integers<kHasFusedDot>};

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
bool oriel::cpu::has_dot_instruction([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  unsigned a = 0;
  unsigned b = 0;
  unsigned c = 0;
  unsigned d = 0;
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) == 0) return false;
  if (isa == Isa::kAvx512 || isa == Isa::kAvx512Bf16) return (c & bit_AVX512VNNI) != 0;
  if (isa != Isa::kAvx2 || a < 1) return false;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
#elif defined(__aarch64__) && defined(__linux__)
  return isa == Isa::kNeon && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

const oriel::cpu::IntegerKernel& oriel::cpu::integer_kernel(Isa isa, bool with_dot_instruction) {
  return with_dot_instruction ? *ORIEL_FOR_ISA(isa, kFusedKernel)
                              : *ORIEL_FOR_ISA(isa, kPlainKernel);
}
#endif
