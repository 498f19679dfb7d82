// The `serve` command: wires a checkpoint, a back end, the engine and the HTTP server together.
#pragma once

#include "config/options.h"

namespace oriel {

// Serves until a signal ends it, and returns the exit status. Throws Error if the server cannot
// start or its engine fails.
int serve(const ServeOptions& options);

}  // namespace oriel
