#include "cli/option_origins.h"

#include "cli/foreign_flags.h"

namespace oriel {

std::vector<OptionOrigin> origins_of(std::span<const Setting> settings) {
  std::vector<OptionOrigin> origins;
  for (const Setting& setting : settings) {
    const std::string flag = "--" + std::string(setting.option->names.front());
    std::erase_if(origins, [&](const OptionOrigin& earlier) { return earlier.flag == flag; });
    if (setting.origin == flag || setting.option->is_secret()) continue;
    // A number or a choice could stand in a message by chance, and a typed value is in plain view.
    const bool is_telling =
        !setting.origin.starts_with('-') &&
        matches("MODEL|FILE|FOLDER|ADDRESS", std::string(setting.option->value_name));
    origins.push_back({flag, setting.origin, is_telling ? setting.text : ""});
  }
  return origins;
}

}  // namespace oriel
