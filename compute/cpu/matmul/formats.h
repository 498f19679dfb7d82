// The CPU's table from a weight format to its packing and its kernels.
#pragma once

#include <vector>

#include "compute/cpu/matmul/cpu_matrix.h"

namespace oriel::cpu {

// The formats that have kernels of their own.
std::vector<const WeightFormat*> packed_formats();

// A format with no row in the table gets the float kernels, and is decoded as it is packed.
const MatrixKernels& dense_kernels(const WeightType& type);
const MatrixKernels& expert_matrix_kernels(const WeightType& type);

}  // namespace oriel::cpu
