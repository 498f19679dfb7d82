// Chooses the blocks that the self-test runs, so that its work does not grow with a model's depth.
#pragma once

#include <vector>

#include "models/description.h"

namespace oriel::self_test {

inline constexpr int kMostBlockKinds = 12;

// In order: the first block of each kind, the last block, and any whose keys and values those read.
// Blocks are of one kind if their layers, shapes and weight formats are the same, so that they
// launch the same kernels in the same way. The last stands for no other, since it drops the rows
// that want no logits.
std::vector<int> one_block_of_each_kind(const ModelDescription& model);

}  // namespace oriel::self_test
