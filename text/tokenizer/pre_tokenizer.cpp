#include "text/tokenizer/pre_tokenizer.h"

#include <cstddef>

#include "text/tokenizer/byte_alphabet.h"

namespace oriel {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

// Whether two neighbouring stretches stay in one piece, given which of them is a match.
bool stay_together(Behavior behavior, bool left, bool right) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return !left && right;
    case Behavior::kMergedWithNext:
      return left && !right;
    case Behavior::kContiguous:
      return left == right;
    default:
      return false;
  }
}

// One text's way through the steps.
class Pass {
 public:
  Pass(const std::vector<PreTokenizer::Step>& steps,
       const std::function<void(std::string_view)>& visit)
      : steps_(steps), visit_(visit), storage_(steps.size()) {}

  void feed(std::size_t step, std::string_view piece, bool first) {
    if (piece.empty()) return;
    if (step == steps_.size()) return visit_(piece);
    std::visit([&](const auto& known) { run(known, step, piece, first); }, steps_[step]);
  }

 private:
  void run(const PreTokenizer::Split& split, std::size_t step, std::string_view text, bool first) {
    std::size_t begin = 0;  // Of the piece being gathered.
    std::size_t end = 0;
    bool last_matched = false;
    const auto emit = [&] {
      if (split.behavior != Behavior::kRemoved || !last_matched) {
        feed(step + 1, text.substr(begin, end - begin), first && begin == 0);
      }
      begin = end;
    };
    const auto extend = [&](std::size_t to, bool matched) {
      if (!stay_together(split.behavior, last_matched, matched)) emit();
      end = to;
      last_matched = matched;
    };
    split.pattern.for_each_match(text, [&](Pattern::Match match) {
      if (match.begin > end) extend(match.begin, split.invert);
      extend(match.end, !split.invert);
    });
    if (end < text.size()) extend(text.size(), split.invert);
    emit();
  }

  void run(const PreTokenizer::Prefix& rule, std::size_t step, std::string_view text, bool first) {
    if (!text.starts_with(rule.prefix) && (first || !rule.only_first)) {
      text = storage_[step].assign(rule.prefix).append(text);
    }
    feed(step + 1, text, first);
  }

  void run(const PreTokenizer::ReplaceSpaces& rule, std::size_t step, std::string_view text,
           bool first) {
    std::string& out = storage_[step];
    out.clear();
    for (const char byte : text) {
      if (byte == ' ') {
        out += rule.replacement;
      } else {
        out += byte;
      }
    }
    feed(step + 1, out, first);
  }

  void run(const PreTokenizer::SpellBytes& /*rule*/, std::size_t step, std::string_view text,
           bool first) {
    std::string& out = storage_[step];
    if (out.size() < 2 * text.size()) out.resize(2 * text.size());
    char* end = out.data();
    for (const char byte : text) {
      const char32_t code = kCharOfByte[static_cast<unsigned char>(byte)];
      if (code >= 0x80) *end++ = static_cast<char>(0xC0U | (code >> 6));
      *end++ = static_cast<char>(code < 0x80 ? code : 0x80U | (code & 0x3FU));
    }
    feed(step + 1, std::string_view(out.data(), end), first);
  }

  const std::vector<PreTokenizer::Step>& steps_;
  const std::function<void(std::string_view)>& visit_;
  std::vector<std::string> storage_;  // For each step, the piece that it has rewritten.
};

}  // namespace

void PreTokenizer::for_each_word(std::string_view text, bool opens_text,
                                 const std::function<void(std::string_view)>& visit) const {
  Pass(steps, visit).feed(0, text, opens_text);
}

}  // namespace oriel
