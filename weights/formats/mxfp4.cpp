#include "weights/formats/mxfp4.h"

#include <cmath>

namespace oriel {
namespace {

void decode_mxfp4(const HostTensor& tensor, std::int64_t row, std::span<float> out) {
  constexpr int kScaleBias = 127;
  const std::byte* const codes = tensor.row(row);
  for (int first = 0; first < std::ssize(out); first += kMxfp4Run) {
    const int exponent = std::to_integer<int>(*tensor.scales.of(row, first)) - kScaleBias;
    const float scale = std::ldexp(1.0F, exponent);
    for (int i = first; i < first + kMxfp4Run; ++i) out[i] = scale * e2m1_at(codes, i);
  }
}

}  // namespace

const WeightFormat kMxfp4Weights{
    .name = [](const WeightType&) { return std::string("MXFP4"); },
    .block = [](const WeightType&) { return WeightBlock{kMxfp4Run, kMxfp4Run / 2}; },
    .decode = decode_mxfp4,
    .scale_per_block = true};

}  // namespace oriel
