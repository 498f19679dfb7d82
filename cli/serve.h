// The `serve` command: wires a checkpoint, a back end, the engine and the HTTP server together.
#pragma once

#include "config/options.h"

namespace oriel {

// Serves until a signal ends it. Throws Error if the server cannot start, and ends the process if
// its engine fails.
void serve(const ServeOptions& options);

}  // namespace oriel
