// The integer matmul's register tiles. Outputs lie across the lanes, and each row's four
// activations of a step are broadcast. Only a run's integer sums are in registers: the fp32 sums
// are touched once a run, in memory. Included once for each Highway target.
//
//                   AVX-512    AVX2      NEON
//   rows x outputs  6 x 64     5 x 16    6 x 16
//
// Without a fused instruction, a step costs two instructions a sum, or three for 8-bit codes, and
// the end of a run four.
#if defined(ORIEL_COMPUTE_CPU_INTEGER_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_INTEGER_TILE_INL_H_
#undef ORIEL_COMPUTE_CPU_INTEGER_TILE_INL_H_
#else
#define ORIEL_COMPUTE_CPU_INTEGER_TILE_INL_H_
#endif

#include <array>
#include <bit>

#include "compute/cpu/matmul/integer_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

inline constexpr int kIntegerVectors = kRegisters == 32 ? 4 : 2;
inline constexpr int kIntegerWidth = kIntegerVectors * kLanes;
inline constexpr int kIntegerTileRows = kLanes == 1 ? 2 : kRegisters == 32 ? 6 : 5;
inline constexpr int kPackedTileRows = kLanes == 1 ? 1 : kLanes == 16 ? 5 : 2;
inline constexpr std::size_t kVectorBytes = 4 * kLanes;
// This is also the size of one word of a unit.
inline constexpr std::size_t kStepBytes = 4 * kIntegerWidth;
inline constexpr int kScalesAhead = 1024;  // How many scales ahead they are prefetched.

template <typename T>
HWY_INLINE IntVec load_widened(const void* from) {
  const hn::Rebind<T, Floats> narrow;
  return hn::PromoteTo(Ints(), hn::LoadU(narrow, static_cast<const T*>(from)));
}

struct IntegerTile {
  const std::byte* in = nullptr;    // The first row's codes,
  const std::byte* runs = nullptr;  // and its ActivationRuns.
  std::size_t in_stride = 0;
  int run_count = 0;
  int run_inputs = 0;
  const std::byte* codes = nullptr;
  float* scales = nullptr;  // [run][output]
  // If set, the tile widens each run's scales from here into the first row of `scales`.
  const std::int8_t* byte_scales = nullptr;
  float* sums = nullptr;  // [row][output]
  const std::byte* prefetch = nullptr;
  std::size_t prefetch_step = 0;  // `prefetch` advances by this for each step.
  bool once = false;              // Whether it prefetches Into::kL1Only.

  [[nodiscard]] const ActivationRun& run(int row) const {
    return *reinterpret_cast<const ActivationRun*>(runs + row * in_stride);
  }

  HWY_INLINE void widen_next_scales() {
    if (byte_scales == nullptr) return;
    __builtin_prefetch(byte_scales + kScalesAhead);
    ORIEL_UNROLL
    for (int at = 0; at < kIntegerWidth; at += kLanes)
      store(hn::ConvertTo(Floats(), load_widened<std::int8_t>(byte_scales + at)), scales + at);
    byte_scales += kIntegerWidth;
  }
};

// Turns each byte's code into its level, as a centred code.
template <CodeValues Values>
HWY_INLINE IntVec look_up_levels(IntVec codes) {
  alignas(16) static constexpr std::array<std::uint8_t, 16> kTable = [] {
    std::array<std::uint8_t, 16> table{};
    for (int i = 0; i < 16; ++i) table[i] = level_of(Values, i) + (1 << (level_bits(Values) - 1));
    return table;
  }();
#if HWY_TARGET == HWY_SCALAR
  auto bytes = std::bit_cast<std::array<std::uint8_t, 4>>(hn::GetLane(codes));
  for (std::uint8_t& code : bytes) code = kTable[code];
  return splat_int(std::bit_cast<std::int32_t>(bytes));
#else
  const hn::Repartition<std::uint8_t, Ints> bytes;
  const auto table = hn::LoadDup128(bytes, kTable.data());
  return hn::BitCast(Ints(), hn::TableLookupBytes(table, hn::BitCast(bytes, codes)));
#endif
}

// Unpacks one vector of a step's codes to a byte each, from a unit of narrower codes.
template <int Bits, CodeValues Values, int Step>
HWY_INLINE IntVec unpack_step(const std::byte* unit) {
  const auto word = [&](int index) HWY_ATTR {
    return hn::BitCast(Words(), load_ints(unit + index * kStepBytes));
  };
  const auto nibbles = Step % 2 == 0 ? word(Step / 2) : hn::ShiftRight<4>(word(Step / 2));
  auto codes = hn::And(nibbles, hn::Set(Words(), 0x0F0F0F0FU));
  if constexpr (Bits > 4) {
    constexpr int kExtra = Bits - 4;
    constexpr int kAt = Step * kExtra % 8;
    auto high = word(4 + Step * kExtra / 8);
    if constexpr (kAt < 4) high = hn::ShiftLeft<4 - kAt>(high);
    if constexpr (kAt > 4) high = hn::ShiftRight<kAt - 4>(high);
    codes = hn::OrAnd(codes, high, hn::Set(Words(), ((1U << kExtra) - 1) * 0x10101010U));
  }
  if constexpr (has_levels(Values)) return look_up_levels<Values>(hn::BitCast(Ints(), codes));
  return hn::BitCast(Ints(), codes);
}

template <int Bits, CodeValues Values, int Step = 0>
HWY_INLINE void unpack_vector(const std::byte* __restrict unit, std::byte* __restrict to) {
  hn::StoreU(unpack_step<Bits, Values, Step>(unit), Ints(),
             reinterpret_cast<std::int32_t*>(to + Step * kStepBytes));
  if constexpr (Step + 1 < kUnitSteps) unpack_vector<Bits, Values, Step + 1>(unit, to);
}

// Unpacks units into the layout of 8-bit codes.
template <int Bits, CodeValues Values = CodeValues::kCentred>
void unpack_units(const std::byte* from, int units, std::byte* to) {
  for (int u = 0; u < units; ++u, from += Bits * kStepBytes, to += kUnitSteps * kStepBytes) {
    for (std::size_t at = 0; at < kStepBytes; at += kVectorBytes)
      unpack_vector<Bits, Values>(from + at, to + at);
  }
}

template <typename D, int Rows>
struct RunSums {
  IntVec sums[Rows][kIntegerVectors];

  HWY_INLINE explicit RunSums(const IntegerTile& tile) {
    ORIEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      ORIEL_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v) sums[r][v] = D::start(tile.run(r));
    }
  }

  HWY_INLINE void add(const IntVec (&codes)[kIntegerVectors], const std::byte* in,
                      std::size_t stride) {
    ORIEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const IntVec x = splat_word(in + r * stride);
      ORIEL_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v) D::add(sums[r][v], codes[v], x);
    }
  }

  template <int Bits, CodeValues Values, int Step, int End, Into Cache = Into::kL1>
  HWY_INLINE void add_steps(const IntegerTile& tile) {
    constexpr int kLines = ceil_div(Bits * kStepBytes, kCacheLine);
    ORIEL_UNROLL
    for (int line = kLines * Step / kUnitSteps; line < kLines * (Step + 1) / kUnitSteps; ++line) {
      prefetch_line<Cache>(tile.prefetch + line * kCacheLine);
    }
    IntVec codes[kIntegerVectors];
    ORIEL_UNROLL
    for (int v = 0; v < kIntegerVectors; ++v)
      codes[v] = D::prepare(unpack_step<Bits, Values, Step>(tile.codes + v * kVectorBytes));
    add(codes, tile.in + 4 * Step, tile.in_stride);
    if constexpr (Step + 1 < End) add_steps<Bits, Values, Step + 1, End, Cache>(tile);
  }

  // Adds the run to the fp32 sums, and moves the tile on to the next.
  HWY_INLINE void finish(IntegerTile& tile) const {
    Vec scales[kIntegerVectors];
    ORIEL_UNROLL
    for (int v = 0; v < kIntegerVectors; ++v) scales[v] = load(tile.scales + v * kLanes);
    ORIEL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec scale = splat(tile.run(r).scale);
      ORIEL_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v) {
        float* const sum = tile.sums + r * kIntegerWidth + v * kLanes;
        const Vec total = hn::Mul(hn::ConvertTo(Floats(), D::total(sums[r][v])), scale);
        store(hn::MulAdd(total, scales[v], load(sum)), sum);
      }
    }
    tile.runs += sizeof(ActivationRun);
    tile.scales += tile.byte_scales == nullptr ? kIntegerWidth : 0;
  }
};

// This tile is for few rows. It unpacks in registers.
template <int Bits, bool Fused, int Rows, CodeValues Values = CodeValues::kCentred,
          Into Cache = Into::kL1>
void multiply_packed_tile(const IntegerTile& given) {
  if constexpr (Fused && Rows <= kStreamingRows && Cache == Into::kL1) {
    if (given.once) return multiply_packed_tile<Bits, Fused, Rows, Values, Into::kL1Only>(given);
  }
  IntegerTile tile = given;  // A copy can stay in registers across stores.
  for (int run = 0; run < tile.run_count; ++run) {
    tile.widen_next_scales();
    RunSums<Dot<Values == CodeValues::kIq4, Fused>, Rows> sums(tile);
    const std::byte* const end = tile.in + tile.run_inputs;
    do {
      sums.template add_steps<Bits, Values, 0, kUnitSteps, Cache>(tile);
      tile.in += kUnitInputs;
      tile.codes += Bits * kStepBytes;
      tile.prefetch += kUnitSteps * tile.prefetch_step;
    } while (tile.in != end);
    sums.finish(tile);
  }
}

// The same for runs of half a unit.
template <int Bits, bool Fused, int Rows, CodeValues Values = CodeValues::kCentred>
void multiply_half_unit_tile(const IntegerTile& given) {
  IntegerTile tile = given;
  for (int run = 0; run < tile.run_count; run += 2) {
    RunSums<Dot<false, Fused>, Rows> first(tile);
    first.template add_steps<Bits, Values, 0, kUnitSteps / 2>(tile);
    first.finish(tile);
    RunSums<Dot<false, Fused>, Rows> second(tile);
    second.template add_steps<Bits, Values, kUnitSteps / 2, kUnitSteps>(tile);
    second.finish(tile);
    tile.in += kUnitInputs;
    tile.codes += Bits * kStepBytes;
    tile.prefetch += kUnitSteps * tile.prefetch_step;
  }
}

// This tile is for codes that take a byte each. With few rows it will soon read what it prefetches.
template <bool Wide, bool Fused, int Rows,
          Into Cache = Rows <= kPackedTileRows ? Into::kL1 : Into::kL2>
void multiply_byte_tile(const IntegerTile& given) {
  if constexpr (Fused && Rows <= kStreamingRows && Cache == Into::kL1) {
    if (given.once) return multiply_byte_tile<Wide, Fused, Rows, Into::kL1Only>(given);
  }
  using D = Dot<Wide, Fused>;
  constexpr int kPrefetches = ceil_div(Wide ? kStepBytes : kStepBytes / 2, kCacheLine);
  IntegerTile tile = given;
  for (int run = 0; run < tile.run_count; ++run) {
    if constexpr (Rows <= kPackedTileRows) tile.widen_next_scales();
    RunSums<D, Rows> sums(tile);
    const std::byte* const end = tile.in + tile.run_inputs;
    do {
      ORIEL_UNROLL
      for (int i = 0; i < kPrefetches; ++i) prefetch_line<Cache>(tile.prefetch + i * kCacheLine);
      IntVec codes[kIntegerVectors];
      ORIEL_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v)
        codes[v] = D::prepare(load_ints(tile.codes + v * kVectorBytes));
      sums.add(codes, tile.in, tile.in_stride);
      tile.in += 4;
      tile.codes += kStepBytes;
      tile.prefetch += tile.prefetch_step;
    } while (tile.in != end);
    sums.finish(tile);
  }
}

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
