// Some values can be judged only once the model is known, by code that calls each option by its
// flag. This points such a message at the place where the user really set the value.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/option_table.h"

namespace oriel {

// The origins of the values in force, except for keys and those that their own flag set. A later
// setting overrides an earlier one.
std::vector<OptionOrigin> origins_of(std::span<const Setting> settings);

// If the message begins with one of those options' flags, the origin takes its place. The origins
// of any others that it names, or whose file or address it quotes, are added at its end.
std::string with_origins(std::string message, const ServeOptions& options);

}  // namespace oriel
