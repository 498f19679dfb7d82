// Rounds a row of activations to 8 bits, a run at a time. A run's scale is the smallest with which
// no 16-bit sum in the dot product can overflow, whatever the weights are:
//
//   4-bit codes  nothing beyond |x| <= 127, since 32 * 8 * 127 fits
//   5 or 6 bits  in each half of the run, the sum of |x| times the middle code fits
//   8 bits       |x0 + x1| <= 128 in each pair, so that 255 times it fits
//
// Included once for each Highway target.
#if defined(ORIEL_COMPUTE_CPU_INTEGER_ACTIVATIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ORIEL_COMPUTE_CPU_INTEGER_ACTIVATIONS_INL_H_
#undef ORIEL_COMPUTE_CPU_INTEGER_ACTIVATIONS_INL_H_
#else
#define ORIEL_COMPUTE_CPU_INTEGER_ACTIVATIONS_INL_H_
#endif

#include <array>

#include "compute/cpu/matmul/integer_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {

// Returns the index within the run of each lane of vector v.
HWY_INLINE IntVec places_in(int v) { return hn::Iota(Ints(), v * kLanes); }

HWY_INLINE auto has_bit(int v, int bit) { return hn::TestBit(places_in(v), splat_int(bit)); }

// Returns each lane's butterfly partner: the value whose index differs in the bit `Distance`.
template <int Distance>
HWY_INLINE Vec partners(const Vec* run, int v) {
  if constexpr (Distance >= kLanes) {
    return run[v ^ (Distance / kLanes)];
  } else {
    const IntVec lanes = hn::Xor(places_in(0), splat_int(Distance));
    return hn::TableLookupLanes(run[v], hn::IndicesFromVec(Floats(), lanes));
  }
}

template <int Distance = 1>
HWY_INLINE void rotate_run(Vec* run) {
  constexpr int kApart = Distance / kLanes;
#pragma GCC unroll 8
  for (int v = 0; v < kRotatedRun / kLanes; ++v) {
    if constexpr (kApart == 0) {
      const auto second = hn::RebindMask(Floats(), has_bit(0, Distance));
      run[v] = hn::MulAdd(run[v], hn::IfThenElse(second, splat(-1), splat(1)),
                          partners<Distance>(run, v));
    } else if ((v & kApart) == 0) {
      const Vec first = run[v];
      run[v] = hn::Add(first, run[v + kApart]);
      run[v + kApart] = hn::Sub(first, run[v + kApart]);
    }
  }
  if constexpr (2 * Distance < kRotatedRun) rotate_run<2 * Distance>(run);
}

// Returns the magnitude that is quantised to 127.
template <int Inputs>
HWY_INLINE float bound_of(const Vec* run, int bits) {
  Vec largest = splat(1e-30F);
  Vec first_half = splat(0);
  Vec second_half = splat(0);
#pragma GCC unroll 8
  for (int v = 0; v < Inputs / kLanes; ++v) {
    const Vec size = hn::Abs(run[v]);
    largest = hn::Max(largest, size);
    if (bits == 8) {
      largest = hn::Max(largest, hn::Abs(hn::Add(run[v], partners<1>(run, v))));
    } else if (bits > 4) {
      const auto second = hn::RebindMask(Floats(), has_bit(v, 2));
      first_half = hn::Add(first_half, hn::IfThenZeroElse(second, size));
      second_half = hn::Add(second_half, hn::IfThenElseZero(second, size));
    }
  }
  const float bound = max_of_lanes(largest);
  if (bits == 4 || bits == 8) return bound;
  const int room =
      (0x7FFF >> (bits - 1)) - Inputs / 4;  // Rounding adds up to a half to each value.
  const float half = std::max(sum_of_lanes(first_half), sum_of_lanes(second_half));
  return std::max(bound, half * (127.0F / static_cast<float>(room)));
}

template <int Inputs>
HWY_INLINE ActivationRun round_run(const Vec* run, float bound, int bits, std::byte* codes) {
  const hn::Rebind<std::int8_t, Floats> bytes;
  const Vec inverse = splat(127 / bound);
  auto both = hn::Zero(Words());  // The second half's sum times 2^16, plus the first's.
#pragma GCC unroll 8
  for (int v = 0; v < Inputs / kLanes; ++v) {
    // Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits.
    const auto shifted = hn::BitCast(Words(), hn::MulAdd(run[v], inverse, splat(0x1.8p23F)));
    const auto code = hn::Sub(shifted, hn::Set(Words(), 0x4B400000U));
    hn::StoreU(hn::DemoteTo(bytes, hn::BitCast(Ints(), code)), bytes,
               reinterpret_cast<std::int8_t*>(codes) + v * kLanes);
    const auto second = hn::RebindMask(Words(), has_bit(v, 2));
    both = hn::Add(both, hn::IfThenElse(second, hn::ShiftLeft<16>(code), code));
  }
  // Only a row that is not finite reaches this bound, and its sum must not overflow either.
  const auto most = hn::Set(Ints(), (1 << 30) / kLanes);
  const auto bounded = hn::Min(hn::Max(hn::BitCast(Ints(), both), hn::Neg(most)), most);
  const auto sums = static_cast<std::uint32_t>(hn::GetLane(hn::SumOfLanes(Ints(), bounded)));
  const int first = static_cast<std::int16_t>(sums);
  const int second = static_cast<std::int16_t>((sums - first) >> 16);
  const int middle = 1 << (bits - 1);
  const auto half_start = [&](int sum) -> std::uint32_t {
    return static_cast<std::uint16_t>(-middle * sum);
  };
  const float scale = bound * (1.0F / 127);
  return {scale, scale * static_cast<float>(first + second), -middle * (first + second),
          half_start(first) | half_start(second) << 16};
}

// Loads the run that starts at input `first`, in the section's order and basis. It adds the run's
// products with the basis's means to `offset`.
template <int Inputs>
HWY_INLINE void load_run(const float* in, const IntegerSection& section, int first, Vec& offset,
                         Vec* to) {
  const std::span<const std::int32_t> order = section.order();
  const Basis& basis = section.basis();
  const bool rotated = Inputs == kRotatedRun && section.shape().rotated;
  const int count = std::min(Inputs, section.inputs() - first);
  const float* from = in + first;
  std::array<float, Inputs> gathered;
  if (count < Inputs || !order.empty()) {
    for (int i = 0; i < count; ++i) gathered[i] = order.empty() ? from[i] : in[order[first + i]];
    std::fill(gathered.begin() + count, gathered.end(), 0.0F);
    from = gathered.data();
  }
  Vec run[Inputs / kLanes];
#pragma GCC unroll 8
  for (int v = 0; v < Inputs / kLanes; ++v) {
    const int at = first + v * kLanes;
    run[v] = load(from + v * kLanes);
    offset = hn::MulAdd(run[v], basis.centred ? load(&basis.means[at]) : splat(0), offset);
    if (rotated) run[v] = hn::Mul(run[v], load(&basis.factors[at]));
  }
  if constexpr (Inputs == kRotatedRun) {
    if (rotated) rotate_run(run);
  }
#pragma GCC unroll 8
  for (int v = 0; v < Inputs / kLanes; ++v) to[v] = run[v];
}

// A run's work is one long chain of dependent steps. Several runs take each stage together, so that
// the processor can overlap their chains.
template <int Inputs>
void quantize_runs(const float* in, const IntegerSection& section, std::byte* row) {
  constexpr int kTogether = 16;
  const IntegerShape shape = section.shape();
  const int bits = shape.multiplied_bits();
  auto* const runs = reinterpret_cast<ActivationRun*>(row + shape.depth);
  Vec offset = splat(0);
  for (int first = 0; first < shape.runs(); first += kTogether) {
    const int count = std::min(kTogether, shape.runs() - first);
    Vec values[kTogether][Inputs / kLanes];
    float bounds[kTogether];
    for (int i = 0; i < count; ++i)
      load_run<Inputs>(in, section, (first + i) * Inputs, offset, values[i]);
    for (int i = 0; i < count; ++i) bounds[i] = bound_of<Inputs>(values[i], bits);
    for (int i = 0; i < count; ++i)
      runs[first + i] = round_run<Inputs>(values[i], bounds[i], bits, row + (first + i) * Inputs);
  }
  *reinterpret_cast<float*>(row + shape.offset_at()) = sum_of_lanes(offset);
}

inline void quantize_row(const float* in, const IntegerSection& section, std::byte* row) {
  const int run = section.shape().run;
  if (run == kRotatedRun) return quantize_runs<kRotatedRun>(in, section, row);
  if (run == kHalfUnitInputs) return quantize_runs<kHalfUnitInputs>(in, section, row);
  quantize_runs<kUnitInputs>(in, section, row);
}

}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
