// `oriel doctor`: loads a model as `serve` would, checks it and times it, and prints a report that
// can be pasted into a bug report. The report holds no key, prompt or generated text. It opens no
// port, and leaves the disk cache alone.
#pragma once

#include "config/options.h"

namespace oriel {

// Returns the exit status, which is 1 after a fault.
int doctor(const ServeOptions& options);

}  // namespace oriel
