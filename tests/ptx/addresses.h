// Turns a warp's addresses into the host's pointers, and checks every access on the way.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tests/ptx/warp.h"

namespace oriel::ptx {

// A global address is the host's own. Shared and local memory have these generic addresses, where
// the host has no memory.
inline constexpr std::uint64_t kSharedWindow = std::uint64_t{0xf1} << 56;
inline constexpr std::uint64_t kLocalWindow = std::uint64_t{0xf2} << 56;

enum class Use { kLoad, kStore, kAsyncLoad };

struct Access {
  Space space;
  Operand base;
  std::int32_t offset;
  std::uint32_t bytes;  // For each lane: a power of two, up to 32.
  Use use;
};

// Throws Fault unless each of `lanes` is aligned and within one allocation or its space. A kernel
// that has started early may only copy weights from global memory until it has waited.
//
// The other lanes are given memory that holds zeros for a load, and that nothing reads for a store.
Lanes<std::byte*> locate(const Warp& warp, const Access& access, LaneMask lanes);

}  // namespace oriel::ptx
