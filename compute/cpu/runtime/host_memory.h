// The CPU's DeviceMemory, where the device is the host and copies are synchronous.
#pragma once

#include <memory>

#include "compute/device_memory.h"

namespace oriel::cpu {

std::unique_ptr<DeviceMemory> make_host_memory();

}  // namespace oriel::cpu
