// Floating-point arithmetic and comparisons. An approximate instruction gives the nearest result
// here, but keeps its documented range. A multiply and an add are never fused, though ptxas may
// fuse those that have no rounding modifier.
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdint>

#include "tests/kernels/half.h"
#include "tests/ptx/forms.h"

namespace oriel::ptx {
namespace {

float flushed(float x) { return std::fabs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }

// The call through a volatile pointer keeps the compiler from moving arithmetic out of the mode.
template <int kMode, typename Function>
void run_in_rounding_mode(Warp& warp, const Instruction& step) {
  const volatile Run run = Lanewise<Function>::run;
  std::fesetround(kMode);
  run(warp, step);
  std::fesetround(FE_TONEAREST);
}

template <typename T, typename Function>
void add_in_each_rounding(FormTable& table, const std::string& name, Function function) {
  const std::string shape(1 + Lanewise<Function>::kInputs, 'v');
  table.lanewise(name + ".rn" + suffix<T>(), function);
  table.add(name + ".rz" + suffix<T>(), shape, {run_in_rounding_mode<FE_TOWARDZERO, Function>});
  table.add(name + ".rm" + suffix<T>(), shape, {run_in_rounding_mode<FE_DOWNWARD, Function>});
  table.add(name + ".rp" + suffix<T>(), shape, {run_in_rounding_mode<FE_UPWARD, Function>});
}

template <typename T>
void add_arithmetic(FormTable& table) {
  const std::string type = suffix<T>();
  add_in_each_rounding<T>(table, "add", [](T a, T b) { return a + b; });
  add_in_each_rounding<T>(table, "sub", [](T a, T b) { return a - b; });
  add_in_each_rounding<T>(table, "mul", [](T a, T b) { return a * b; });
  add_in_each_rounding<T>(table, "fma", [](T a, T b, T c) { return std::fma(a, b, c); });
  add_in_each_rounding<T>(table, "div", [](T a, T b) { return a / b; });
  add_in_each_rounding<T>(table, "rcp", [](T a) { return 1 / a; });
  add_in_each_rounding<T>(table, "sqrt", [](T a) { return std::sqrt(a); });
  table.alias("add" + type, "vvv", "add.rn" + type);
  table.alias("sub" + type, "vvv", "sub.rn" + type);
  table.alias("mul" + type, "vvv", "mul.rn" + type);
  table.lanewise("neg" + type, [](T a) { return -a; });
  table.lanewise("abs" + type, [](T a) { return std::fabs(a); });
  table.lanewise("copysign" + type, [](T sign, T size) { return std::copysign(size, sign); });
  // A NaN loses to a number, and -0 is less than +0.
  table.lanewise("min" + type, [](T a, T b) {
    return a < b || std::isnan(b) || (a == b && std::copysign(T{1}, a) < 0) ? a : b;
  });
  table.lanewise("max" + type, [](T a, T b) {
    return a > b || std::isnan(b) || (a == b && std::copysign(T{1}, b) < 0) ? a : b;
  });
}

// Those whose names end in u also hold if either number is NaN.
template <typename T>
void add_comparisons(FormTable& table) {
  const std::string type = suffix<T>();
  table.lanewise("setp.eq" + type, [](T a, T b) { return predicate(a == b); });
  table.lanewise("setp.ne" + type, [](T a, T b) { return predicate(a < b || a > b); });
  table.lanewise("setp.lt" + type, [](T a, T b) { return predicate(a < b); });
  table.lanewise("setp.le" + type, [](T a, T b) { return predicate(a <= b); });
  table.lanewise("setp.gt" + type, [](T a, T b) { return predicate(a > b); });
  table.lanewise("setp.ge" + type, [](T a, T b) { return predicate(a >= b); });
  table.lanewise("setp.equ" + type, [](T a, T b) { return ~predicate(a < b || a > b); });
  table.lanewise("setp.neu" + type, [](T a, T b) { return ~predicate(a == b); });
  table.lanewise("setp.ltu" + type, [](T a, T b) { return ~predicate(a >= b); });
  table.lanewise("setp.leu" + type, [](T a, T b) { return ~predicate(a > b); });
  table.lanewise("setp.gtu" + type, [](T a, T b) { return ~predicate(a <= b); });
  table.lanewise("setp.geu" + type, [](T a, T b) { return ~predicate(a < b); });
  table.lanewise("setp.nan" + type, [](T a, T b) { return predicate(std::isunordered(a, b)); });
  table.lanewise("setp.num" + type, [](T a, T b) { return ~predicate(std::isunordered(a, b)); });
}

void add_approximations(FormTable& table) {
  table.lanewise("ex2.approx.f32", [](float a) { return std::exp2(a); });
  table.lanewise("ex2.approx.ftz.f32", [](float a) { return flushed(std::exp2(a)); });
  table.lanewise("lg2.approx.f32", [](float a) { return std::log2(a); });
  table.lanewise("rcp.approx.ftz.f32", [](float a) { return flushed(1 / flushed(a)); });
  table.lanewise("rsqrt.approx.f32", [](float a) { return 1 / std::sqrt(a); });
  // It multiplies by a reciprocal, which is 0 for the largest divisors.
  table.lanewise("div.approx.f32", [](float a, float b) { return a * flushed(1 / b); });
}

// The sum is first rounded to odd, so that rounding it again to 16 bits is as good as one rounding.
template <DType T>
std::uint32_t fused_in_half(std::uint16_t a, std::uint16_t b, std::uint16_t c) {
  const double sum = static_cast<double>(from_half(T, a)) * from_half(T, b) + from_half(T, c);
  const auto nearest = static_cast<float>(sum);
  const double error = std::fabs(static_cast<double>(nearest)) - std::fabs(sum);
  const std::uint32_t toward_zero = std::bit_cast<std::uint32_t>(nearest) - (error > 0 ? 1 : 0);
  return to_half(T, std::bit_cast<float>(toward_zero | (std::fabs(error) > 0 ? 1 : 0)));
}

template <DType T>
void add_pair_forms(FormTable& table, const std::string& type) {
  table.lanewise("fma.rn" + type, [](std::uint32_t a, std::uint32_t b, std::uint32_t c) {
    return fused_in_half<T>(a >> 16, b >> 16, c >> 16) << 16 | fused_in_half<T>(a, b, c);
  });
}

}  // namespace

void add_float_forms(FormTable& table) {
  add_arithmetic<float>(table);
  add_arithmetic<double>(table);
  add_comparisons<float>(table);
  add_comparisons<double>(table);
  add_approximations(table);
  add_pair_forms<DType::kBF16>(table, ".bf16x2");
  add_pair_forms<DType::kF16>(table, ".f16x2");
}

}  // namespace oriel::ptx
