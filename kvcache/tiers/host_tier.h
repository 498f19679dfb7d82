// Pages in pinned host memory, which go in the order that PageIndex gives. Memory that a copy reads
// or writes is given to no other page until that copy has finished.
#pragma once

#include <cstdint>
#include <memory>

#include "step/block_copier.h"
#include "step/tier.h"

namespace oriel {

// Takes all its memory at once. `copier` must outlive it. Throws Error.
std::unique_ptr<Tier> make_host_tier(BlockCopier& copier, std::uint64_t bytes);

}  // namespace oriel
