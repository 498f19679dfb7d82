// The GPU's table from a weight format to its layout, and so to its packing and its kernels.
#pragma once

#include <vector>

#include "compute/cuda/matmul/weight_layout.h"

namespace oriel::cuda {

// Returns the formats that have kernels of their own.
std::vector<const WeightFormat*> packed_formats();

// A format with no kernel of its own is decoded as it loads, and gets kPlain.
TileFormat tile_format_of(const WeightType& type);

// Lays out a matrix, taking room from `offsets` for its weights, bias and scales.
WeightLayout place_matrix(Offsets& offsets, const WeightType& type, int outputs, int inputs,
                          bool has_bias);

}  // namespace oriel::cuda
