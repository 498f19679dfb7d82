// Finds the registers that a thread may read before it has written them. Only those need to be
// poisoned when a warp starts, and they are a few dozen among thousands.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/ptx/kernel.h"

namespace oriel::ptx {

std::vector<std::uint32_t> find_unset_planes(const Kernel& kernel);

}  // namespace oriel::ptx
