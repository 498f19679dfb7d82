// Chooses the blocks that the self-test runs, so that its work does not grow with a model's depth.
#pragma once

#include <vector>

#include "models/description.h"

namespace oriel::self_test {

inline constexpr int kMostBlockKinds = 12;

// Returns, in ascending order, the first block of each kind, the last block, and any block whose
// keys and values those read. Blocks are of one kind if their layers, shapes and weight formats
// match, so that they launch the same kernels. The last block does not represent its kind, since it
// drops the rows that want no logits.
std::vector<int> one_block_of_each_kind(const ModelDescription& model);

}  // namespace oriel::self_test
