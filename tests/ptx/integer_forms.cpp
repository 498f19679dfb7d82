// Integer arithmetic and comparisons. The library is compiled with -fwrapv, so sums wrap.
#include <algorithm>
#include <cstdint>

#include "tests/ptx/forms.h"

namespace oriel::ptx {
namespace {

// The forms that give the same bits for signed and unsigned numbers.
template <typename T>
void add_wrapping_forms(FormTable& table) {
  const auto add = [&]<typename Function>(const std::string& name, Function function) {
    table.lanewise(name + suffix<T>(), function);
    table.lanewise(name + suffix<std::make_signed_t<T>>(), function);
  };
  add("add", [](T a, T b) -> T { return a + b; });
  add("sub", [](T a, T b) -> T { return a - b; });
  add("mul.lo", [](T a, T b) -> T { return a * b; });
  add("mad.lo", [](T a, T b, T c) -> T { return a * b + c; });
  add("setp.eq", [](T a, T b) { return predicate(a == b); });
  add("setp.ne", [](T a, T b) { return predicate(a != b); });
  table.alias("setp.eq" + bits_suffix<T>(), "vvv", "setp.eq" + suffix<T>());
  table.alias("setp.ne" + bits_suffix<T>(), "vvv", "setp.ne" + suffix<T>());
}

template <typename T>
bool is_minus_one(T value) {
  return std::is_signed_v<T> && value == static_cast<T>(-1);
}

// `Wide` has twice the bits of `T`.
template <typename T, typename Wide>
void add_ordered_forms(FormTable& table) {
  const std::string type = suffix<T>();
  table.lanewise("min" + type, [](T a, T b) -> T { return std::min(a, b); });
  table.lanewise("max" + type, [](T a, T b) -> T { return std::max(a, b); });
  table.lanewise("setp.lt" + type, [](T a, T b) { return predicate(a < b); });
  table.lanewise("setp.le" + type, [](T a, T b) { return predicate(a <= b); });
  table.lanewise("setp.gt" + type, [](T a, T b) { return predicate(a > b); });
  table.lanewise("setp.ge" + type, [](T a, T b) { return predicate(a >= b); });
  // Division by zero has no specified result, and does not fault.
  table.lanewise("div" + type, [](T a, T b) -> T {
    return b == 0 ? -1 : is_minus_one(b) ? -a : a / b;
  });
  table.lanewise("rem" + type, [](T a, T b) -> T {
    return b == 0 ? -1 : is_minus_one(b) ? 0 : a % b;
  });
  table.lanewise("mul.hi" + type, [](T a, T b) -> T { return Wide{a} * b >> 8 * sizeof(T); });
  if constexpr (sizeof(T) < 8) {
    table.lanewise("mul.wide" + type, [](T a, T b) -> Wide { return Wide{a} * b; });
    table.lanewise("mad.wide" + type, [](T a, T b, Wide c) -> Wide { return Wide{a} * b + c; });
  }
  if constexpr (std::is_signed_v<T>) {
    table.lanewise("neg" + type, [](T a) -> T { return -a; });
    table.lanewise("abs" + type, [](T a) -> T { return a < 0 ? -a : a; });
  }
}

}  // namespace

void add_integer_forms(FormTable& table) {
  add_wrapping_forms<std::uint16_t>(table);
  add_wrapping_forms<std::uint32_t>(table);
  add_wrapping_forms<std::uint64_t>(table);
  add_ordered_forms<std::int16_t, std::int32_t>(table);
  add_ordered_forms<std::uint16_t, std::uint32_t>(table);
  add_ordered_forms<std::int32_t, std::int64_t>(table);
  add_ordered_forms<std::uint32_t, std::uint64_t>(table);
  add_ordered_forms<std::int64_t, __int128_t>(table);
  add_ordered_forms<std::uint64_t, __uint128_t>(table);
}

}  // namespace oriel::ptx
