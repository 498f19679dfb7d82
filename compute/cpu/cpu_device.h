// The CPU as a Device. Activations are fp32, and each operation has finished when it returns.
// Threads divide outputs among themselves, never a sum, so their number cannot change a bit.
#pragma once

#include <memory>

#include "compute/cpu/isa.h"
#include "compute/cpu/thread_pool.h"
#include "compute/device.h"

namespace oriel::cpu {

// The pool is shared with the attention that runs on this device.
std::unique_ptr<Device> make_device(Isa isa, std::shared_ptr<ThreadPool> pool);

}  // namespace oriel::cpu
