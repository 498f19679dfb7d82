#include "cli/serve_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "cli/foreign_flags.h"
#include "cli/nearest_name.h"
#include "cli/option_values.h"

namespace oriel {
namespace {

// A flag, and the words between it and the next.
struct Typed {
  std::string flag;  // Spelt with dashes.
  std::vector<std::string> values;
  bool attached = false;  // The first value came after "=".
};

bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && word[1] != '.' &&
         std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

const OptionSpec* own_option(const std::string& flag) {
  return flag.starts_with("--") && flag == folded(flag) ? find_option(flag.substr(2)) : nullptr;
}

// A key or a name may begin with one dash, so a flag that needs a value takes such a word.
bool awaits_value(const Typed& typed) {
  const OptionSpec* const option = own_option(typed.flag);
  return typed.values.empty() && ((option != nullptr && !option->value_name.empty()) ||
                                  matches("--config|--admin-api-key", typed.flag));
}

std::vector<Typed> group_by_flag(std::span<const std::string> arguments) {
  std::vector<Typed> groups;
  for (const std::string& word : arguments) {
    if (groups.empty() && !is_flag(word)) groups.push_back({"--model"});
    if (!is_flag(word) ||
        (!groups.empty() && awaits_value(groups.back()) && !word.starts_with("--"))) {
      groups.back().values.push_back(word);
      continue;
    }
    const std::size_t equals = word.find('=');
    Typed& typed = groups.emplace_back(Typed{word.substr(0, equals)});
    std::ranges::replace(typed.flag, '_', '-');
    typed.attached = equals != std::string::npos;
    if (typed.attached) typed.values.push_back(word.substr(equals + 1));
  }
  return groups;
}

// vLLM sets one field of a JSON flag as in --speculative-config.method.
bool is_named_by(const ForeignFlag& row, const std::string& flag) {
  return matches(row.names, flag.substr(0, flag.find('.')));
}

std::string filled_in(std::string_view text, const std::string& value) {
  std::string result(text);
  if (const std::size_t at = result.find("{}"); at != std::string::npos) {
    result.replace(at, 2, value);
  }
  return result;
}

class Reader {
 public:
  void read(const Typed& typed) {
    const std::string value = typed.values.empty() ? "" : typed.values.front();
    const auto rows = foreign_flags();
    const auto row = std::ranges::find_if(rows, [&](const ForeignFlag& candidate) {
      return is_named_by(candidate, typed.flag) && matches(candidate.values, value);
    });
    if (row != rows.end()) {
      read_foreign(typed, *row, value);
    } else if (const OptionSpec* const option = own_option(typed.flag)) {
      read_own(typed, *option);
    } else if (typed.flag == "--config" && !value.empty()) {
      flags_.config = value;
      refuse_values_past(1, typed);
    } else if (typed.flag == "--config" || std::ranges::any_of(rows, [&](const ForeignFlag& other) {
                 return is_named_by(other, typed.flag);
               })) {
      problems_.push_back(
          typed.flag + (value.empty() ? " needs a value" : " has no equivalent with that value"));
    } else {
      refuse_unknown(typed.flag);
    }
  }

  ServeFlags finish() && {
    if (!problems_.empty()) throw BadFlags(std::move(problems_));
    return std::move(flags_);
  }

 private:
  void read_own(const Typed& typed, const OptionSpec& option) {
    if (option.value_name.empty()) {
      set(option, typed.attached ? typed.values.front() : "true", typed.flag);
      refuse_values_past(typed.attached ? 1 : 0, typed);
    } else if (typed.values.empty()) {
      problems_.push_back(typed.flag + " needs a value");
    } else if (option.clear != nullptr) {
      for (const std::string& item : typed.values) set(option, item, typed.flag);
    } else {
      set(option, typed.values.front(), typed.flag);
      refuse_values_past(1, typed);
    }
  }

  // No message quotes the value, which may be a secret.
  void read_foreign(const Typed& typed, const ForeignFlag& row, const std::string& value) {
    const std::string text(row.text);
    if (row.verdict == Verdict::kRefused) return problems_.push_back(typed.flag + ": " + text);
    if (row.verdict == Verdict::kIgnored) {
      return flags_.warnings.push_back(typed.flag + " is ignored: " + text);
    }
    if (row.verdict == Verdict::kSets) {
      const std::size_t equals = text.find('=');
      const OptionSpec* const option = find_option(text.substr(0, equals));
      expect(option != nullptr, "a foreign flag sets an option that exists");
      set(*option, filled_in(text.substr(equals + 1), value), typed.flag);
    }
    refuse_values_past(1, typed);
  }

  void set(const OptionSpec& option, const std::string& value, const std::string& flag) {
    has_key_ = has_key_ || option.is_secret();
    const Setting& setting = flags_.settings.emplace_back(Setting{&option, value, flag});
    try {
      ServeOptions trial;
      oriel::apply({setting}, trial);
    } catch (const Error& error) {
      problems_.emplace_back(error.what());
    }
  }

  void refuse_values_past(std::size_t count, const Typed& typed) {
    if (typed.values.size() <= count) return;
    problems_.push_back(has_key_
                            ? kMayBeKey
                            : "unexpected argument '" + typed.values[count] + "'; " + typed.flag +
                                  " takes " + (count == 0 ? "no" : "one") + " value");
  }

  void refuse_unknown(const std::string& flag) {
    if (has_key_ && !flag.starts_with("--")) return problems_.push_back(kMayBeKey);
    const std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
    auto meant = likely_option(name);
    if (!meant) meant = likely_name(folded(name), std::array<std::string_view, 1>{"config"});
    problems_.push_back("unknown flag " + flag +
                        (meant ? fmt::format("; did you mean --{}?", *meant)
                               : ", which has no known equivalent (see oriel serve --help)"));
  }

  static inline const std::string kMayBeKey =
      "an argument was not expected, and is not shown since it may be a key";

  ServeFlags flags_;
  std::vector<std::string> problems_;
  bool has_key_ = false;
};

}  // namespace

BadFlags::BadFlags(std::vector<std::string> found)
    : Error(fmt::format("{}", fmt::join(found, ". "))), problems(std::move(found)) {}

ServeFlags read_serve_flags(std::span<const std::string> arguments) {
  Reader reader;
  for (const Typed& typed : group_by_flag(arguments)) reader.read(typed);
  return std::move(reader).finish();
}

std::string hint_for_key(std::string_view key) {
  std::string name = folded(key);
  std::ranges::replace(name, '_', '-');
  for (const ForeignFlag& row : foreign_flags()) {
    if (row.verdict != Verdict::kSets || !is_named_by(row, "--" + name)) continue;
    return fmt::format("; its equivalent is {}", row.text.substr(0, row.text.find('=')));
  }
  const auto meant = likely_option(name);
  return meant ? fmt::format("; did you mean {}?", *meant) : " (see oriel serve --help)";
}

}  // namespace oriel
