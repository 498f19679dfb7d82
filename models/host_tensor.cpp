#include "models/host_tensor.h"

#include <utility>

#include "compute/read_float.h"
#include "config/error.h"
#include "models/packed_integers.h"

namespace oriel {

HostTensor rows_of(HostTensor tensor, int first, int count) {
  if (!tensor.stored) tensor.data += first * tensor.stride() * size_of(tensor.type);
  tensor.scales.first_row += first;
  tensor.rows = count;
  return tensor;
}

HostTensor cols_of(HostTensor tensor, int first, int count) {
  if (tensor.stored) return packed_inputs_of(std::move(tensor), first, count);
  tensor.data += first * size_of(tensor.type);
  tensor.scales.first_col += first;
  tensor.gap = tensor.rows > 1 ? tensor.stride() - count : 0;
  tensor.cols = count;
  return tensor;
}

HostTensor part_of(HostTensor tensor, int index, int count) {
  (tensor.rows == 1 ? tensor.cols : tensor.rows) /= count;
  tensor.scales.first_row += index * static_cast<int>(tensor.rows);
  if (!tensor.stored) tensor.data += index * bytes_of(tensor).size();
  return tensor;
}

std::vector<float> floats_of(const HostTensor& tensor) {
  expect(tensor.gap == 0, "only a matrix has gaps");
  return read_floats(tensor);
}

std::vector<float> floats_of(std::span<const HostTensor> parts) {
  std::vector<float> values;
  for (const HostTensor& part : parts) {
    const std::vector<float> more = floats_of(part);
    values.insert(values.end(), more.begin(), more.end());
  }
  return values;
}

}  // namespace oriel
