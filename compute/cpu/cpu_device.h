// The CPU as a Device. It has no queue.
#pragma once

#include <memory>

#include "compute/cpu/runtime/isa.h"
#include "compute/cpu/runtime/thread_pool.h"
#include "compute/device.h"

namespace oriel::cpu {

// The thread pool is shared with the attention that runs on this device.
std::unique_ptr<Device> make_device(Isa isa, std::shared_ptr<ThreadPool> pool);

}  // namespace oriel::cpu
