// Keeps symbols that may have to be read again.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/chat/reply/symbol.h"

namespace oriel::reply {

struct KeptSymbol {
  std::string text;
  bool special = false;

  [[nodiscard]] Symbol view() const { return {text, special}; }
};

// It is a stack, and costs a few bytes a symbol.
class Tape {
 public:
  void push(Symbol symbol) {
    text_ += symbol.text;
    marks_.push_back({static_cast<std::uint32_t>(symbol.text.size()), symbol.special});
  }

  KeptSymbol pop() {
    KeptSymbol last{text_.substr(text_.size() - marks_.back().size), marks_.back().special};
    text_.resize(text_.size() - last.text.size());
    marks_.pop_back();
    return last;
  }

  // Moves the symbols that hold the last `bytes`, so that `other` pops them in their order.
  void rewind(std::size_t bytes, Tape& other) {
    for (const std::size_t kept = text_.size() - bytes; text_.size() > kept;) {
      other.push(pop().view());
    }
  }

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool empty() const { return marks_.empty(); }

 private:
  struct Mark {
    std::uint32_t size;
    bool special;
  };

  std::string text_;
  std::vector<Mark> marks_;
};

}  // namespace oriel::reply
