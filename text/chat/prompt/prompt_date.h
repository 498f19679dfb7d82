// The date that prompts show: a pinned one, or that of each request.
#pragma once

#include <ctime>
#include <optional>
#include <string>

namespace oriel {

class PromptDate {
 public:
  // Throws Error unless `pinned` is nothing or YYYY-MM-DD.
  explicit PromptDate(const std::optional<std::string>& pinned);

  // Throws an Error that says what was expected, for the caller to add the option and the value.
  static std::tm check(const std::string& day);

  [[nodiscard]] std::tm now() const;  // Local time; a pinned day stays at midnight.

 private:
  std::optional<std::tm> pinned_;
};

}  // namespace oriel
