// Conversions between types. An opcode names the result's type first.
#include <cmath>
#include <cstdint>
#include <limits>

#include "tests/kernels/half.h"
#include "tests/ptx/forms.h"

namespace oriel::ptx {
namespace {

// A number out of range gives the nearest integer that there is. NaN gives 0 if both types have 32
// bits or fewer, and otherwise the top bit alone.
template <typename Integer, typename Float>
Integer saturated(Float whole) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(whole)) {
    constexpr bool kIsWide = sizeof(Integer) == 8 || sizeof(Float) == 8;
    return static_cast<Integer>(kIsWide ? std::uint64_t{1} << (8 * sizeof(Integer) - 1) : 0);
  }
  if (whole >= static_cast<Float>(Limits::max())) return Limits::max();
  return whole <= static_cast<Float>(Limits::min()) ? Limits::min() : static_cast<Integer>(whole);
}

template <typename Integer, typename Float>
void add_conversions_with_float(FormTable& table) {
  const std::string types = suffix<Integer>() + suffix<Float>();
  table.lanewise("cvt.rzi" + types, [](Float a) { return saturated<Integer>(std::trunc(a)); });
  table.lanewise("cvt.rni" + types, [](Float a) { return saturated<Integer>(std::rint(a)); });
  table.lanewise("cvt.rn" + suffix<Float>() + suffix<Integer>(),
                 [](Integer a) { return static_cast<Float>(a); });
}

template <typename To, typename From>
void add_integer_conversion(FormTable& table) {
  table.lanewise("cvt" + suffix<To>() + suffix<From>(), [](From a) { return static_cast<To>(a); });
}

template <typename... Integers>
void add_integer_conversions(FormTable& table) {
  const auto add_to = [&]<typename To>(To /*example*/) {
    (add_integer_conversion<To, Integers>(table), ...);
    add_integer_conversion<To, std::int8_t>(table);
    add_integer_conversion<To, std::uint8_t>(table);
    add_conversions_with_float<To, float>(table);
    add_conversions_with_float<To, double>(table);
  };
  (add_to(Integers{}), ...);
}

template <typename T>
void add_roundings(FormTable& table) {
  const std::string types = suffix<T>() + suffix<T>();
  table.lanewise("cvt.rni" + types, [](T a) { return std::rint(a); });
  table.lanewise("cvt.rzi" + types, [](T a) { return std::trunc(a); });
  table.lanewise("cvt.rmi" + types, [](T a) { return std::floor(a); });
  table.lanewise("cvt.rpi" + types, [](T a) { return std::ceil(a); });
  table.lanewise("cvt.sat" + types, [](T a) -> T { return a > 1 ? 1 : a > 0 ? a : 0; });
}

template <DType T>
void add_half_conversions(FormTable& table, const std::string& type) {
  table.lanewise("cvt.f32" + type, [](std::uint16_t a) { return from_half(T, a); });
  table.lanewise("cvt.rn" + type + ".f32", [](float a) { return to_half(T, a); });
  table.lanewise("cvt.rn" + type + "x2.f32", [](float high, float low) {
    return std::uint32_t{to_half(T, high)} << 16 | to_half(T, low);
  });
}

}  // namespace

void add_conversion_forms(FormTable& table) {
  add_integer_conversions<std::int16_t, std::uint16_t, std::int32_t, std::uint32_t, std::int64_t,
                          std::uint64_t>(table);
  add_roundings<float>(table);
  add_roundings<double>(table);
  add_half_conversions<DType::kBF16>(table, ".bf16");
  add_half_conversions<DType::kF16>(table, ".f16");
  table.lanewise("cvt.f64.f32", [](float a) { return static_cast<double>(a); });
  table.lanewise("cvt.rn.f32.f64", [](double a) { return static_cast<float>(a); });
}

}  // namespace oriel::ptx
