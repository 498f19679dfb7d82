#include "server/json_fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "server/api_error.h"
#include "server/json_text.h"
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
    // A word is quoted. What may be a prompt is not, since errors end up in other people's logs.
    constexpr std::size_t kLongestWord = 32;
    const auto& text = value->get_ref<const std::string&>();
    return text.size() > kLongestWord || text.find(' ') != std::string::npos
               ? fmt::format("a string of {} bytes", text.size())
               : fmt::format("\"{}\"", excerpt(text));
  }
  return value->dump();
}

using Sources = std::unordered_map<const json*, std::string_view>;

const json* child_of(const json* parent, std::string_view quoted_key, std::size_t index) {
  if (parent == nullptr) return nullptr;
  if (quoted_key.empty()) {
    return parent->is_array() && index < parent->size() ? &(*parent)[index] : nullptr;
  }
  const auto found = quoted_key.find('\\') == std::string_view::npos
                         ? parent->find(quoted_key.substr(1, quoted_key.size() - 2))
                         : parent->find(json::parse(quoted_key).get<std::string>());
  return found == parent->end() ? nullptr : &*found;
}

// Walks a valid object or list beside its tree, and returns where it ends. Of members with one key
// the tree has the last, which is also the last to be noted here.
std::size_t find_sources(std::string_view text, std::size_t begin, const json* node,
                         Sources& sources) {
  std::string_view key;
  std::size_t index = 0;
  for (std::size_t at = begin + 1;;) {
    const char byte = text[at];
    if (byte == '"') {
      const std::size_t end = end_of_string(text, at);
      if (text[begin] == '{') key = text.substr(at, end - at);
      at = end;
    } else if (byte == '{' || byte == '[') {
      at = find_sources(text, at, child_of(node, key, index), sources);
    } else if (byte == '}' || byte == ']') {
      if (node != nullptr) sources[node] = text.substr(begin, at + 1 - begin);
      return at + 1;
    } else {
      if (byte == ',') ++index;
      ++at;
    }
  }
}

}  // namespace

JsonBody::JsonBody(std::string_view text, HalfPairs half_pairs) : text_(text) {
  check_shape(text);
  if (half_pairs == HalfPairs::kReplaced && replace_half_pairs(text, mended_)) text_ = mended_;
  try {
    root_ = std::make_unique<json>(json::parse(text_));
  } catch (const json::exception& error) {
    // It opens with "[json.exception.name] ", and may end by quoting the prompt.
    std::string_view what = error.what();
    what = what.substr(0, what.find("; last read: "));
    throw bad_request("",
                      "The body is not valid JSON: " + excerpt(what.substr(what.find(' ') + 1)));
  }
  if (!root_->is_object()) {
    throw bad_request("", "The body must be a JSON object, but it is " + describe(&*root_) + ".");
  }
}

JsonBody::~JsonBody() = default;

std::uint8_t JsonBody::marks_of(const json& value) const {
  const auto found = marks_.find(&value);
  return found == marks_.end() ? 0 : found->second;
}

void JsonBody::visit_unread(const Field& field, const std::string& path,
                            const Visitor& visit) const {
  const auto may_hold_unread = [&](const json& value) {
    const std::uint8_t marks = value.is_structured() ? marks_of(value) : std::uint8_t{kSkipped};
    return (marks & kSkipped) == 0 && (value.is_array() || (marks & kOpened) != 0);
  };
  const json& node = *field.value_;
  if (node.is_array()) {
    for (std::size_t i = 0; i < node.size(); ++i) {
      if (!node[i].is_object() || !may_hold_unread(node[i])) continue;
      visit_unread({this, &node[i], fmt::format("{}[{}]", field.name(), i)}, path, visit);
    }
    return;
  }
  for (const auto& [key, value] : node.get_ref<const json::object_t&>()) {
    const bool read = (marks_of(value) & kRead) != 0;
    if (read ? !may_hold_unread(value) : value.is_null()) continue;
    const std::string tail = (path.empty() ? "" : ".") + excerpt(key);
    const Field member(this, &value, field.name() + tail);
    read ? visit_unread(member, path + tail, visit) : visit(path + tail, member);
  }
}

std::string_view JsonBody::source_of(const json& container) const {
  if (sources_.empty()) find_sources(text_, text_.find('{'), root_.get(), sources_);
  return sources_.at(&container);
}

bool Field::present() const { return value_ != nullptr && !value_->is_null(); }
bool Field::is_string() const { return present() && value_->is_string(); }
bool Field::is_list() const { return present() && value_->is_array(); }
bool Field::is_object() const { return present() && value_->is_object(); }

bool Field::is_set() const { return present() && !is_empty() && *value_ != false; }
bool Field::is_empty() const {
  return is_string() ? string().empty() : present() && value_->empty();
}

bool Field::is_among(std::string_view json_list) const {
  const nlohmann::json list = nlohmann::json::parse(json_list);
  return present() && std::find(list.begin(), list.end(), *value_) != list.end();
}

bool Field::starts_with_number() const {
  return is_list() && !value_->empty() && value_->front().is_number();
}

Field Field::operator[](std::string_view key) const {
  std::string name = name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
  if (!present()) return {body_, nullptr, std::move(name)};
  if (!value_->is_object()) reject("an object");
  body_->marks_[value_] |= JsonBody::kOpened;
  const auto found = value_->find(key);
  if (found == value_->end()) return {body_, nullptr, std::move(name)};
  body_->marks_[&*found] |= JsonBody::kRead;
  return {body_, &*found, std::move(name)};
}

Field Field::first_of(std::initializer_list<std::string_view> keys) const {
  std::optional<Field> first;
  for (const std::string_view key : keys) {
    Field member = (*this)[key];
    if (!first || (member.present() && !first->present())) first = std::move(member);
  }
  return *first;
}

void Field::skip() const {
  if (present()) body_->marks_[value_] |= JsonBody::kSkipped;
}

std::vector<std::pair<std::string_view, Field>> Field::members(std::size_t most) const {
  if (!present() || !value_->is_object()) reject("an object");
  limit_size(most);
  std::vector<std::pair<std::string_view, Field>> members;
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    members.emplace_back(key, Field(body_, &value, name_ + "." + excerpt(key)));
  }
  return members;
}

std::vector<Field> Field::items(std::size_t most) const {
  if (!is_list()) reject("a list");
  limit_size(most);
  std::vector<Field> items;
  for (const nlohmann::json& item : *value_) {
    items.push_back(Field(body_, &item, fmt::format("{}[{}]", name_, items.size())));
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
  limit_bytes(text.size(), most_bytes);
  return text;
}

std::string_view Field::string_or_empty(std::size_t most_bytes) const {
  return present() ? string(most_bytes) : std::string_view();
}

std::string_view Field::one_of(std::initializer_list<std::string_view> words) const {
  if (is_string() && std::ranges::count(words, string()) > 0) return string();
  reject(fmt::format("{}\"{}\"", words.size() > 1 ? "one of " : "", fmt::join(words, "\", \"")));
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
  for (const nlohmann::json& item : *value_) {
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

std::string Field::json() const {
  if (!present()) return "null";
  return value_->is_structured() ? on_one_line(body_->source_of(*value_))
                                 : on_one_line(value_->dump());
}

std::string Field::object_json(std::size_t most_bytes) const {
  if (!is_object()) reject("an object");
  std::string text = json();
  limit_bytes(text.size(), most_bytes);
  return text;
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

void Field::limit_bytes(std::size_t bytes, std::size_t most) const {
  if (bytes > most) {
    throw bad_request(
        name_, fmt::format("'{}' is {} bytes long, but the limit is {}.", name_, bytes, most));
  }
}

bool is_json(std::string_view text) {
  return text.find('\0') == std::string_view::npos && json::accept(text);
}

std::optional<std::string> sole_string(std::string_view text) {
  const json root = json::parse(text, nullptr, false);
  const json& value = root.is_object() && root.size() == 1 ? root.front() : root;
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

Token checked_token(std::int64_t id, int vocab_size, const std::string& param) {
  if (id < 0 || id >= vocab_size) {
    throw bad_request(param, fmt::format("'{}' has the token id {}, but the model's are 0 to {}.",
                                         param, id, vocab_size - 1));
  }
  return static_cast<Token>(id);
}

}  // namespace oriel
