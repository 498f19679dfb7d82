#include "text/chat/prompt/prompt_date.h"

#include <array>

#include "config/error.h"

namespace oriel {

PromptDate::PromptDate(const std::optional<std::string>& pinned) {
  if (pinned) pinned_ = check(*pinned);
}

std::tm PromptDate::check(const std::string& day) {
  std::tm parsed{};
  strptime(day.c_str(), "%Y-%m-%d", &parsed);
  timegm(&parsed);  // Moves a day such as 30 February, which then prints differently.
  std::array<char, 32> printed{};
  std::strftime(printed.data(), printed.size(), "%Y-%m-%d", &parsed);
  if (day != printed.data()) throw Error("must be a day written as YYYY-MM-DD");
  return parsed;
}

std::tm PromptDate::now() const {
  if (pinned_) return *pinned_;
  const std::time_t seconds = std::time(nullptr);
  std::tm local{};
  localtime_r(&seconds, &local);
  return local;
}

}  // namespace oriel
