// Paged attention on the CPU, with keys and values stored as f16 or e4m3. It takes any head size,
// grouping, window and page size.
#pragma once

#include "attention/backend.h"
#include "compute/cpu/runtime/isa.h"

namespace oriel::cpu {

// As open_cpu_backend, with nothing left to the machine or the environment.
Backend open_backend(Isa isa, int threads);

}  // namespace oriel::cpu
