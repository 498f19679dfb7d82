// Brings an expert from a checkpoint into the card's layout. The card does the rearranging, and
// holds only one matrix of one expert in the checkpoint's form at a time.
#pragma once

#include "compute/cuda/expert_layout.h"
#include "compute/cuda/stream.h"

namespace oriel::cuda {

std::size_t packing_scratch_bytes(const ExpertsShape& shape);

// 16-bit and fp32 weights become `type`. `scratch` and `to` are on the card.
void pack_expert(Stream& stream, const ExpertsSource& source, int expert, DType type,
                 std::byte* scratch, std::byte* to);

}  // namespace oriel::cuda
