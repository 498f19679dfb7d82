// Notes where the user set each option, for config/origins.h.
#pragma once

#include <span>
#include <vector>

#include "cli/option_table.h"

namespace oriel {

// The origins of the values in force, except for keys and those that their own flag set. A later
// setting overrides an earlier one.
std::vector<OptionOrigin> origins_of(std::span<const Setting> settings);

}  // namespace oriel
