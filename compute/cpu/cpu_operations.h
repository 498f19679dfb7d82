// The CPU's Operations. Activations are fp32, and each operation has finished when it returns.
// Threads divide outputs among themselves, never a sum, so their number cannot change a bit.
#pragma once

#include <memory>

#include "compute/cpu/runtime/isa.h"
#include "compute/cpu/runtime/thread_pool.h"
#include "compute/operations.h"

namespace oriel::cpu {

// The thread pool must outlive the result.
std::unique_ptr<Operations> make_operations(Isa isa, ThreadPool& pool);

}  // namespace oriel::cpu
