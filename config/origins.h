// Some values can be judged only once the model is known, by code that calls each option by its
// flag. This points such a message at the place where the user really set the value.
#pragma once

#include <string>

#include "config/options.h"

namespace oriel {

// If the message begins with the flag of one of options.origins, the origin takes its place. The
// origins of any others that it names, or whose file or address it quotes, are added at its end.
std::string with_origins(std::string message, const ServeOptions& options);

}  // namespace oriel
