// Moves, selections, logic, shifts and bit fields.
#include <algorithm>
#include <bit>
#include <cstdint>

#include "tests/ptx/forms.h"

namespace oriel::ptx {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

template <typename T>
constexpr uint32_t kBitsIn = 8 * sizeof(T);

// A shift by more than the width is a shift by the width.
template <typename T>
T shifted_left(T value, uint32_t by) {
  return by < kBitsIn<T> ? value << by : 0;
}

template <typename T>
T shifted_right(T value, uint32_t by) {
  if constexpr (std::is_signed_v<T>) return value >> std::min(by, kBitsIn<T> - 1);
  return by < kBitsIn<T> ? value >> by : 0;
}

template <typename T>
T low_bits(uint32_t count) {
  return shifted_left(T{1}, count) - 1;
}

template <typename T>
void add_forms_of_width(FormTable& table) {
  using Signed = std::make_signed_t<T>;
  const std::string bits = bits_suffix<T>();
  const std::string floating = ".f" + std::to_string(kBitsIn<T>);
  for (const std::string& type : {bits, suffix<T>(), suffix<Signed>(), floating}) {
    table.lanewise("mov" + type, [](T a) { return a; });
    table.lanewise("selp" + type, [](T a, T b, Predicate c) { return c != 0 ? a : b; });
  }
  table.lanewise("and" + bits, [](T a, T b) -> T { return a & b; });
  table.lanewise("or" + bits, [](T a, T b) -> T { return a | b; });
  table.lanewise("xor" + bits, [](T a, T b) -> T { return a ^ b; });
  table.lanewise("not" + bits, [](T a) -> T { return ~a; });
  table.lanewise("shl" + bits, [](T a, uint32_t by) { return shifted_left(a, by); });
  table.lanewise("shr" + suffix<T>(), [](T a, uint32_t by) { return shifted_right(a, by); });
  table.lanewise("shr" + suffix<Signed>(),
                 [](Signed a, uint32_t by) { return shifted_right(a, by); });
  table.alias("shr" + bits, "vvv", "shr" + suffix<T>());
}

template <typename T>
void add_field_forms(FormTable& table) {
  const std::string bits = bits_suffix<T>();
  table.lanewise("popc" + bits, [](T a) { return std::popcount(a); });
  table.lanewise("clz" + bits, [](T a) { return std::countl_zero(a); });
  table.lanewise("bfe" + suffix<T>(), [](T a, uint32_t start, uint32_t length) -> T {
    return shifted_right(a, start & 0xff) & low_bits<T>(length & 0xff);
  });
  table.lanewise("bfi" + bits, [](T field, T into, uint32_t start, uint32_t length) -> T {
    const T mask = shifted_left(low_bits<T>(length & 0xff), start & 0xff);
    return (into & ~mask) | (shifted_left(field, start & 0xff) & mask);
  });
}

// Each hex digit of the selector picks one of eight bytes, or with its top bit that byte's sign.
uint32_t permuted(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t digit = selector >> 4 * i;
    const uint32_t byte = ((digit & 4) != 0 ? high : low) >> 8 * (digit & 3) & 0xff;
    result |= ((digit & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

template <typename Whole, typename Half>
void split_in_halves(Warp& warp, const Instruction& step) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto whole = warp.get<Whole>(step.operands[2], lane);
    warp[step.operands[0]][lane] = static_cast<Half>(whole);
    warp[step.operands[1]][lane] = whole >> kBitsIn<Half>;
  }
}

template <typename Whole, typename Half>
void add_packing_forms(FormTable& table) {
  const auto join = [](Half low, Half high) { return Whole{high} << kBitsIn<Half> | low; };
  table.add("mov" + bits_suffix<Whole>(), "v2", {Lanewise<std::decay_t<decltype(join)>>::run});
  table.add("mov" + bits_suffix<Whole>(), "2v", {split_in_halves<Whole, Half>});
}

}  // namespace

void add_bit_forms(FormTable& table) {
  add_forms_of_width<uint16_t>(table);
  add_forms_of_width<uint32_t>(table);
  add_forms_of_width<uint64_t>(table);
  add_field_forms<uint32_t>(table);
  add_field_forms<uint64_t>(table);
  add_packing_forms<uint32_t, uint16_t>(table);
  add_packing_forms<uint64_t, uint32_t>(table);
  for (const std::string name : {"and", "or", "xor"}) {
    table.alias(name + ".pred", "vvv", name + ".b32");
  }
  table.alias("not.pred", "vv", "not.b32");
  table.alias("mov.pred", "vv", "mov.b32");
  table.lanewise("prmt.b32", [](uint32_t a, uint32_t b, uint32_t c) { return permuted(a, b, c); });
  table.lanewise("shf.l.wrap.b32", [](uint32_t low, uint32_t high, uint32_t by) -> uint32_t {
    return (uint64_t{high} << 32 | low) << by % 32 >> 32;
  });
  table.lanewise("shf.r.wrap.b32", [](uint32_t low, uint32_t high, uint32_t by) -> uint32_t {
    return (uint64_t{high} << 32 | low) >> by % 32;
  });
}

}  // namespace oriel::ptx
