#include "text/detokenizer.h"

#include <string_view>
#include <utility>

#include "text/utf8.h"

namespace oriel {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, Start start, bool skip_special_tokens)
    : tokenizer_(&tokenizer),
      at_start_(start == Start::kOfText),
      skip_special_tokens_(skip_special_tokens),
      spaces_to_drop_(at_start_ ? tokenizer.opening_spaces() : 0) {}

std::string Detokenizer::push(Token token) {
  std::string_view bytes = tokenizer_->bytes(token);
  if (bytes.empty() || (skip_special_tokens_ && tokenizer_->is_special(token))) return {};
  if (std::exchange(at_start_, false)) bytes = tokenizer_->bytes_as_first(token);
  for (; spaces_to_drop_ > 0 && bytes.starts_with(' '); --spaces_to_drop_) bytes.remove_prefix(1);
  if (!bytes.empty()) spaces_to_drop_ = 0;

  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const utf8::Measure next = utf8::measure_char(rest);
    if (next.kind == utf8::Measure::Kind::kCutOff) break;
    text +=
        next.kind == utf8::Measure::Kind::kWhole ? rest.substr(0, next.length) : utf8::kReplacement;
    rest.remove_prefix(next.length);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Detokenizer::finish() {
  return std::string(std::exchange(held_, {}).empty() ? "" : utf8::kReplacement);
}

}  // namespace oriel
