// Parts of a checkpoint's tensors, and the values of small ones.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compute/tensor.h"

namespace oriel {

inline std::span<const std::byte> bytes_of(const HostTensor& tensor) {
  return {tensor.data, tensor.rows * tensor.cols * size_of(tensor.type)};
}

// Part `index` of `count` equal parts: some of a matrix's rows, or of a single row's values.
HostTensor part_of(HostTensor tensor, int index, int count);

std::vector<float> floats_of(const HostTensor& tensor);

}  // namespace oriel
