#include "models/host_tensor.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace oriel {
namespace {

float from_f16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 0x1f;
  const int fraction = bits & 0x3ff;
  float magnitude = exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                  : std::ldexp(static_cast<float>(fraction | 0x400), exponent - 25);
  if (exponent == 0x1f) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

HostTensor part_of(HostTensor tensor, int index, int count) {
  (tensor.rows == 1 ? tensor.cols : tensor.rows) /= count;
  tensor.data += index * bytes_of(tensor).size();
  return tensor;
}

std::vector<float> floats_of(const HostTensor& tensor) {
  const std::size_t element_bytes = size_of(tensor.type);
  std::vector<float> values(tensor.rows * tensor.cols);
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, tensor.data + i * element_bytes, element_bytes);
    if (tensor.type == DType::kBF16) bits <<= 16;
    values[i] = tensor.type == DType::kF16 ? from_f16(static_cast<std::uint16_t>(bits))
                                           : std::bit_cast<float>(bits);
  }
  return values;
}

}  // namespace oriel
