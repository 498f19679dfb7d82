// Paged attention on the CPU, with keys and values stored as f16 or e4m3. It takes any head size,
// grouping, window and page size.
#pragma once

#include "attention/backend.h"
#include "compute/cpu/runtime/isa.h"

namespace oriel::cpu {

// Works as open_cpu_backend does, but the caller chooses the instruction set and the threads.
Backend open_backend(Isa isa, int threads);

}  // namespace oriel::cpu
