// The Diagnostics of the CPU, for one instruction set and one pool of threads.
#pragma once

#include <memory>

#include "compute/cpu/runtime/isa.h"
#include "compute/cpu/runtime/thread_pool.h"
#include "compute/diagnostics.h"

namespace oriel::cpu {

std::unique_ptr<Diagnostics> make_diagnostics(Isa isa, std::shared_ptr<ThreadPool> pool);

}  // namespace oriel::cpu
