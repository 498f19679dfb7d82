// cp.async, ldmatrix and mma.sync, as the PTX manual describes them.
#pragma once

#include <cstdint>

#include "compute/tensor.h"

namespace oriel::emulator {

// The target holds NaN from the start of a copy until its thread waits.
void copy_async(void* to, const void* from, bool present);
void commit_copies();
// Completes the copies that at least this many commits have followed.
void land_copies(int commits);
inline void wait_for_copies() { land_copies(0); }

void load_matrices(std::uint32_t (&to)[4], const void* row, bool transposed);

// Products are summed exactly and then truncated, so the result differs from a loop of FMAs.
void mma(DType type, float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0,
         std::uint32_t b1);

}  // namespace oriel::emulator
