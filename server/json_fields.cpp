#include "server/json_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "server/api_error.h"
#include "server/limits.h"

namespace oriel {
namespace {

using nlohmann::json;

// A parsed tree is many times the size of its text, so its size is checked before it is built.
void check_shape(std::string_view text) {
  std::size_t depth = 0;
  std::size_t values = 0;
  std::size_t blanks = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char byte = text[i];
    if (byte == '"') {
      in_string = !in_string;
      blanks = 0;
    } else if (in_string) {
      if (byte == '\\') ++i;
    } else if (byte == '\0') {  // The parser would take it for the end, and ignore the rest.
      throw bad_request("", fmt::format("The body is not valid UTF-8 JSON: byte {} is NUL.", i));
    } else if (byte >= '0' && byte <= '9') {
      blanks = 0;
    } else if (byte == '\n' || byte == '\r' || byte == '\t') {
      // The parser's error would spell out each one since the last string or number, at length.
      if (++blanks > kMaxJsonBlanks) {
        throw bad_request(
            "", fmt::format("The body has a run of over {} line breaks or tabs.", kMaxJsonBlanks));
      }
    } else if (byte == ',') {
      ++values;
    } else if (byte == '[' || byte == '{') {
      ++values;
      if (++depth > kMaxJsonDepth) {
        throw bad_request("", fmt::format("The body nests deeper than {} levels.", kMaxJsonDepth));
      }
    } else if ((byte == ']' || byte == '}') && depth > 0) {
      --depth;
    }
  }
  if (values > kMaxJsonValues) {
    throw bad_request("", fmt::format("The body holds {} JSON values, but the limit is {}.", values,
                                      kMaxJsonValues));
  }
}

// Some clients write every number as a float, so 16.0 counts. What is out of range saturates.
std::optional<std::int64_t> whole_number(const json& value) {
  if (value.is_number_unsigned()) {
    return std::min<std::uint64_t>(value.get<std::uint64_t>(), Field::kUnbounded);
  }
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const double number = value.get<double>();
  if (number != std::trunc(number)) return std::nullopt;
  return static_cast<std::int64_t>(std::clamp(number, -0x1p62, 0x1p62));
}

std::string describe(const json* value) {
  if (value == nullptr) return "missing";
  if (value->is_object()) return "an object";
  if (value->is_array()) return value->empty() ? "an empty list" : "a list";
  if (value->is_string()) {
    return fmt::format("\"{}\"", excerpt(value->get_ref<const std::string&>()));
  }
  return value->dump();
}

}  // namespace

JsonBody::JsonBody(std::string_view text) {
  check_shape(text);
  try {
    root_ = std::make_unique<json>(json::parse(text));
  } catch (const json::exception& error) {
    const std::string_view what = error.what();  // It opens with "[json.exception.name] ".
    throw bad_request("",
                      "The body is not valid JSON: " + excerpt(what.substr(what.find(' ') + 1)));
  }
  if (!root_->is_object()) {
    throw bad_request("", "The body must be a JSON object, but it is " + describe(&*root_) + ".");
  }
}

JsonBody::~JsonBody() = default;

Field JsonBody::operator[](std::string_view key) const { return Field(root_.get(), "")[key]; }

bool Field::present() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_string() const { return present() && value_->is_string(); }
bool Field::is_list() const { return present() && value_->is_array(); }

bool Field::is_set() const {
  if (is_string()) return !string().empty();
  return present() && !value_->empty() && *value_ != false;
}

bool Field::starts_with_number() const {
  return is_list() && !value_->empty() && value_->front().is_number();
}

Field Field::operator[](std::string_view key) const {
  std::string name = name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
  if (!present()) return {nullptr, std::move(name)};
  if (!value_->is_object()) reject("an object");
  const auto found = value_->find(key);
  return {found == value_->end() ? nullptr : &*found, std::move(name)};
}

std::vector<std::pair<std::string_view, Field>> Field::members(std::size_t most) const {
  if (!present() || !value_->is_object()) reject("an object");
  limit_size(most);
  std::vector<std::pair<std::string_view, Field>> members;
  for (const auto& [key, value] : value_->get_ref<const json::object_t&>()) {
    members.emplace_back(key, Field(&value, name_ + "." + excerpt(key)));
  }
  return members;
}

std::vector<Field> Field::items(std::size_t most) const {
  if (!is_list()) reject("a list");
  limit_size(most);
  std::vector<Field> items;
  for (const json& item : *value_) {
    items.push_back(Field(&item, fmt::format("{}[{}]", name_, items.size())));
  }
  return items;
}

bool Field::boolean(bool fallback) const {
  if (!present()) return fallback;
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

std::string_view Field::string(std::size_t most_bytes) const {
  if (!is_string()) reject("a string");
  const auto& text = value_->get_ref<const std::string&>();
  if (text.size() > most_bytes) {
    throw bad_request(name_, fmt::format("'{}' is {} bytes long, but the limit is {}.", name_,
                                         text.size(), most_bytes));
  }
  return text;
}

float Field::number(float least, float most) const {
  if (present() && value_->is_number()) {
    const auto number = static_cast<float>(std::clamp(value_->get<double>(), -1e38, 1e38));
    if (number >= least && number <= most) return number;
  }
  reject(fmt::format("a number from {} to {}", least, most));
}

float Field::number(float least, float most, float fallback) const {
  return present() ? number(least, most) : fallback;
}

std::int64_t Field::integer(std::int64_t least, std::int64_t most) const {
  const auto number = present() ? whole_number(*value_) : std::nullopt;
  if (number && *number >= least && *number <= most) return *number;
  reject(most == kUnbounded ? fmt::format("an integer of at least {}", least)
                            : fmt::format("an integer from {} to {}", least, most));
}

int Field::integer(int least, std::int64_t most, int fallback) const {
  if (!present()) return fallback;
  return std::min<std::int64_t>(integer(least, most), std::numeric_limits<int>::max());
}

std::uint64_t Field::bits() const {
  if (present() && value_->is_number_unsigned()) return value_->get<std::uint64_t>();
  const auto number = present() ? whole_number(*value_) : std::nullopt;
  if (!number || (value_->is_number_float() && std::abs(*number) > (std::int64_t{1} << 53))) {
    reject("a 64-bit integer");
  }
  return *number;
}

std::vector<Token> Field::tokens(int vocab_size, std::size_t most) const {
  if (!is_list()) reject("a list of token ids");
  limit_size(most);
  std::vector<Token> tokens;
  tokens.reserve(value_->size());
  for (const json& item : *value_) {
    const auto id = whole_number(item);
    if (!id || *id < 0 || *id >= vocab_size) {
      throw bad_request(
          name_, fmt::format("'{}' must hold token ids from 0 to {}, but its item {} is {}.", name_,
                             vocab_size - 1, tokens.size(), describe(&item)));
    }
    tokens.push_back(static_cast<Token>(*id));
  }
  return tokens;
}

void Field::reject(std::string_view expected) const {
  throw bad_request(
      name_, fmt::format("'{}' must be {}, but it is {}.", name_, expected, describe(value_)));
}

void Field::limit_size(std::size_t most) const {
  if (value_->size() > most) {
    throw bad_request(name_, fmt::format("'{}' has {} entries, but the limit is {}.", name_,
                                         value_->size(), most));
  }
}

Token checked_token(std::int64_t id, int vocab_size, const std::string& param) {
  if (id < 0 || id >= vocab_size) {
    throw bad_request(param, fmt::format("'{}' has the token id {}, but the model's are 0 to {}.",
                                         param, id, vocab_size - 1));
  }
  return static_cast<Token>(id);
}

}  // namespace oriel
