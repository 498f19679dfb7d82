#include "text/chat/reply/json_reader.h"

#include <algorithm>
#include <utility>

#include "text/json_string.h"
#include "text/utf8.h"

namespace oriel::reply {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";

bool is_quote(Symbol symbol) { return symbol.is_one_of("\"'") || symbol.is(kRawQuote); }

bool is_json_number(std::string_view word) {
  const auto take = [&](std::string_view set) {
    const bool found = !word.empty() && set.find(word[0]) != std::string_view::npos;
    if (found) word.remove_prefix(1);
    return found;
  };
  const auto take_digits = [&] {
    const std::size_t count = std::min(word.find_first_not_of("0123456789"), word.size());
    word.remove_prefix(count);
    return count > 0;
  };
  take("-");
  if (!take("0") && !take_digits()) return false;
  if (take(".") && !take_digits()) return false;
  if (take("eE")) {
    take("+-");
    if (!take_digits()) return false;
  }
  return word.empty();
}

}  // namespace

std::optional<std::string_view> json_literal(std::string_view word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  if (is_json_number(word)) return word;
  return std::nullopt;
}

std::optional<std::string> whole_json(std::string_view text) {
  text = trimmed(text);
  JsonReader reader;
  std::string json;
  while (!text.empty()) {
    const std::size_t length = utf8::measure_char(text).length;
    if (reader.read({text.substr(0, length)}, json) == Step::kRefused) return std::nullopt;
    text.remove_prefix(length);
  }
  if (!reader.whole()) return std::nullopt;
  return json;
}

Step JsonReader::read(Symbol symbol, std::string& json) {
  switch (state_) {
    case State::kValue:
      return read_value(symbol, json);
    case State::kKey:
    case State::kBareKey:
    case State::kColon:
      return read_key(symbol, json);
    case State::kWord:
      return read_word(symbol, json);
    case State::kString:
      return read_string(symbol, json);
    case State::kAfterValue:
      return read_after_value(symbol, json);
    case State::kWhole:
      break;
  }
  return Step::kRefused;
}

void JsonReader::end(std::string& json) {
  if (state_ == State::kWord && closers_.empty()) return end_word(json);
  cut_off(json);
}

void JsonReader::cut_off(std::string& json) {
  release(json);
  json += std::exchange(word_, {});
}

Step JsonReader::read_value(Symbol symbol, std::string& json) {
  if (symbol.is_space()) {
    if (!closers_.empty()) member_ += symbol.text;
  } else if (symbol.is_one_of("{[")) {
    release(json);
    json += symbol.text;
    closers_ += symbol.is("{") ? '}' : ']';
    state_ = symbol.is("{") ? State::kKey : State::kValue;
  } else if (is_quote(symbol)) {
    release(json);
    json += '"';
    open_string(symbol, false);
  } else if (symbol.is("]") && closers_.ends_with(']')) {
    return end_container(json);
  } else if (symbol.is_marker() || symbol.is_one_of(",:]}")) {
    return Step::kRefused;
  } else {
    word_ = symbol.text;
    state_ = State::kWord;
  }
  return Step::kMore;
}

Step JsonReader::read_key(Symbol symbol, std::string& json) {
  if (state_ != State::kBareKey && symbol.is_space()) {
    member_ += symbol.text;
  } else if (state_ != State::kKey && symbol.is(":")) {
    if (state_ == State::kBareKey) member_ += json_quoted(trimmed(word_));
    word_.clear();
    member_ += ':';
    state_ = State::kValue;
  } else if (state_ == State::kKey && symbol.is("}")) {
    return end_container(json);
  } else if (state_ == State::kKey && is_quote(symbol)) {
    member_ += '"';
    open_string(symbol, true);
  } else if (state_ == State::kColon || symbol.is_marker() || symbol.is_one_of(":,{}\"")) {
    return Step::kRefused;
  } else {
    word_ += symbol.text;
    state_ = State::kBareKey;
  }
  return Step::kMore;
}

Step JsonReader::read_word(Symbol symbol, std::string& json) {
  if (!symbol.is_marker() && !symbol.is_one_of(",]}\"\n")) {
    word_ += symbol.text;
    return Step::kMore;
  }
  end_word(json);
  return read(symbol, json);
}

Step JsonReader::read_string(Symbol symbol, std::string& json) {
  std::string& text = in_key_ ? member_ : json;
  if (!word_.empty() && read_escape(symbol, text)) return Step::kMore;
  // A string that the special token opened may hold that token's spelling.
  const bool closes = quote_ == '<' ? symbol.is(kRawQuote) && (symbol.special || !quote_is_special_)
                                    : symbol.is({&quote_, 1});
  if (!closes) {
    if (quote_ != '<' && symbol.is("\\")) {
      word_ = symbol.text;
    } else {
      append_json_escaped(symbol.text, text);
    }
  } else if (in_key_) {
    member_ += '"';
    state_ = State::kColon;
  } else {
    json += '"';
    state_ = closers_.empty() ? State::kWhole : State::kAfterValue;
  }
  return whole() ? Step::kDone : Step::kMore;
}

// Whether the symbol belongs to the escape. If not, the backslash stands for itself.
bool JsonReader::read_escape(Symbol symbol, std::string& text) {
  const bool first = word_.size() == 1;
  if (first && symbol.is("'")) {
    word_ = symbol.text;
  } else if (symbol.is_one_of(first ? "\"\\/bfnrtu" : kHexDigits)) {
    word_ += symbol.text;
    if (word_[1] == 'u' && word_.size() < 6) return true;
  } else {
    append_json_escaped(std::exchange(word_, {}), text);
    return false;
  }
  text += std::exchange(word_, {});
  return true;
}

Step JsonReader::read_after_value(Symbol symbol, std::string& json) {
  if (symbol.is({&closers_.back(), 1})) return end_container(json);
  if (symbol.is(",")) {
    state_ = closers_.back() == '}' ? State::kKey : State::kValue;
  } else if (!symbol.is_space()) {
    return Step::kRefused;
  }
  member_ += symbol.text;
  return Step::kMore;
}

void JsonReader::open_string(Symbol quote, bool key) {
  quote_ = quote.text[0];
  quote_is_special_ = quote.special;
  in_key_ = key;
  state_ = State::kString;
}

void JsonReader::end_word(std::string& json) {
  release(json);
  const std::size_t end = word_.find_last_not_of(kSpaces) + 1;
  const std::string_view word = std::string_view(word_).substr(0, end);
  const std::optional<std::string_view> literal = json_literal(word);
  json += literal ? std::string(*literal) : json_quoted(word);
  member_ = word_.substr(end);
  word_.clear();
  state_ = closers_.empty() ? State::kWhole : State::kAfterValue;
}

Step JsonReader::end_container(std::string& json) {
  std::erase(member_, ',');
  release(json);
  json += closers_.back();
  closers_.pop_back();
  state_ = closers_.empty() ? State::kWhole : State::kAfterValue;
  return whole() ? Step::kDone : Step::kMore;
}

void JsonReader::release(std::string& json) {
  json += member_;
  member_.clear();
}

}  // namespace oriel::reply
