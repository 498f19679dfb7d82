// Many short strings in one allocation, at four bytes each beyond their text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "config/error.h"

namespace oriel {

class StringList {
 public:
  void push_back(std::string_view string) {
    if (text_.size() + string.size() > std::numeric_limits<std::uint32_t>::max()) {
      throw Error("the tokens take more than 4 GiB");
    }
    text_ += string;
    offsets_.push_back(static_cast<std::uint32_t>(text_.size()));
  }

  std::string_view operator[](std::size_t index) const {
    return {text_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
  }

  [[nodiscard]] std::size_t size() const { return offsets_.size() - 1; }

 private:
  std::string text_;
  std::vector<std::uint32_t> offsets_{0};
};

}  // namespace oriel
