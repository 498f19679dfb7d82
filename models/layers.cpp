#include "models/layers.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "config/error.h"
#include "models/safetensors.h"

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

void append_floats(const HostTensor& tensor, std::vector<float>& out) {
  const std::size_t element_bytes = size_of(tensor.type);
  const std::size_t count = tensor.rows * tensor.cols;
  for (std::size_t i = 0; i < count; ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, tensor.data + i * element_bytes, element_bytes);
    if (tensor.type == DType::kBF16) bits <<= 16;
    out.push_back(tensor.type == DType::kF16 ? from_f16(static_cast<std::uint16_t>(bits))
                                             : std::bit_cast<float>(bits));
  }
  drop_mapped_pages({tensor.data, count * element_bytes});
}

}  // namespace

const Matrix& WeightStore::load(const LinearWeights& weights) {
  std::vector<float> bias;
  for (const HostTensor& part : weights.biases) append_floats(part, bias);
  return *matrices_.emplace_back(
      device_.load_matrix({weights.parts, weights.transposed, bias, drop_mapped_pages}));
}

Norm WeightStore::load(const NormWeights& weights) {
  std::vector<float> weight;
  std::vector<float> bias;
  append_floats(weights.weight, weight);
  append_floats(weights.bias, bias);
  for (float& value : weight) value += weights.weight_offset;
  return {weights.kind, weights.epsilon, load(weight), load(bias)};
}

DeviceSpan<const float> WeightStore::load(std::span<const float> values) {
  if (values.empty()) return {};
  const Buffer& buffer = vectors_.emplace_back(device_.allocate(values.size_bytes()));
  device_.upload(std::as_bytes(values), buffer.data());
  return buffer.as<const float>().subspan(0, values.size());
}

Scratch::Scratch(Device& device, DType type, int max_rows, int max_cols)
    : buffer_(device.allocate(size_of(type) * max_rows * max_cols)), type_(type) {}

Tensor Scratch::view(int rows, int cols) const {
  expect(size_of(type_) * rows * cols <= buffer_.bytes(), "an activation fits its scratch memory");
  return {buffer_.data(), type_, rows, cols, cols};
}

SelfAttention::SelfAttention(const AttentionDescription& description, int index, WeightStore& store)
    : qkv_(store.load(description.qkv)),
      output_(store.load(description.output)),
      layer_{index, description.scale, description.soft_cap, store.load(description.query_norm),
             store.load(description.key_norm)} {}

Tensor SelfAttention::attend(Device& device, PagedAttention& cache, Tensor in, Tensor rotary,
                             const Workspace& workspace) const {
  const Tensor qkv = workspace.wide.view(in.rows, wide_cols());
  const Tensor attended = workspace.narrow.view(in.rows, narrow_cols());
  device.matmul(in, qkv_, qkv);
  cache.attend(layer_, qkv, rotary, attended);
  return attended;
}

void SelfAttention::project(Device& device, Tensor attended, Tensor out) const {
  device.matmul(attended, output_, out);
}

Mlp::Mlp(const MlpDescription& description, WeightStore& store)
    : up_(store.load(description.up)),
      down_(store.load(description.down)),
      activation_(description.activation) {}

void Mlp::apply(Device& device, Tensor in, const Workspace& workspace, Tensor out) const {
  const Tensor product = workspace.wide.view(in.rows, wide_cols());
  const Tensor activated = workspace.narrow.view(in.rows, narrow_cols());
  device.matmul(in, up_, product);
  device.activate(activation_, product, activated);
  device.matmul(activated, down_, out);
}

}  // namespace oriel
