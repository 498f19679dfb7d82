#include "cli/option_values.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "config/lower_case.h"
#include "config/model_config.h"
#include "config/trimmed.h"

namespace oriel {
namespace {

std::optional<double> bytes_in_unit(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t prefix = std::string_view("kmgt").find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const auto power = static_cast<double>(prefix + 1);
  unit.remove_prefix(1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024.0, power);
  if (unit == "b") return std::pow(1000.0, power);
  return std::nullopt;
}

}  // namespace

std::string folded(std::string_view text) { return lower_case(trimmed(text)); }

std::string parse_text(std::string_view text) {
  constexpr std::size_t kLongest = 4096;
  text = trimmed(text);
  if (text.empty() || text.size() > kLongest) throw Error("must be 1 to 4096 bytes long");
  if (std::ranges::any_of(text, [](unsigned char c) { return std::iscntrl(c) != 0; }))
    throw Error("must hold no control characters");
  return std::string(text);
}

int parse_integer(std::string_view text, int lowest, int highest) {
  text = trimmed(text);
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, value);
  if (failure != std::errc() || stop != end || value < lowest || value > highest)
    throw Error("must be a whole number from " + std::to_string(lowest) + " to " +
                std::to_string(highest));
  return value;
}

float parse_number(std::string_view text, float lowest, float highest) {
  text = trimmed(text);
  float value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, value);
  if (failure == std::errc() && stop == end && value >= lowest && value <= highest) return value;
  throw Error(fmt::format("must be a number from {} to {}", lowest, highest));
}

std::optional<float> parse_number_or_off(std::string_view text, float lowest, float highest) {
  if (folded(text) == "off") return std::nullopt;
  try {
    return parse_number(text, lowest, highest);
  } catch (const Error& expectation) {
    throw Error(fmt::format("{}, or off", expectation.what()));
  }
}

std::string parse_json_object(std::string_view text) {
  try {
    ModelConfig::parse(text, "");
    return standard_json(text);
  } catch (const Error&) {
    throw Error(R"(must be a JSON object, such as {"enable_thinking": false})");
  }
}

bool parse_switch(std::string_view text) {
  return parse_choice<bool>(text, {{"true", true},
                                   {"false", false},
                                   {"1", true},
                                   {"0", false},
                                   {"yes", true},
                                   {"no", false},
                                   {"on", true},
                                   {"off", false}});
}

int parse_tokens(std::string_view text, int highest) {
  text = trimmed(text);
  constexpr std::array<double, 4> kUnits{1e3, 0x1p10, 1e6, 0x1p20};
  const std::size_t unit = std::string_view("kKmM").find(text.empty() ? ' ' : text.back());
  if (unit == std::string_view::npos) return parse_integer(text, 1, highest);
  double count = 0;
  const char* end = &text.back();
  const auto [stop, failure] = std::from_chars(text.data(), end, count, std::chars_format::fixed);
  count = failure == std::errc() && stop == end ? std::round(count * kUnits[unit]) : 0;
  if (count >= 1 && count <= highest) return static_cast<int>(count);
  throw Error("must be a whole number from 1 to " + std::to_string(highest));
}

std::uint64_t parse_size(std::string_view text) {
  constexpr double kSmallest = 0x1p10;
  constexpr double kLargest = 0x1p46;
  text = trimmed(text);
  double count = 0;
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, count, std::chars_format::fixed);
  const std::optional<double> unit = bytes_in_unit(folded({stop, end}));
  const double bytes = failure == std::errc() && unit ? count * *unit : 0;
  if (std::isnan(bytes) || bytes < kSmallest || bytes > kLargest)
    throw Error("must be a size from 1KiB to 64TiB, such as 512MiB, 2GB or 1.5G");
  return static_cast<std::uint64_t>(std::llround(bytes));
}

}  // namespace oriel
