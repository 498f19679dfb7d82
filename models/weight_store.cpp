#include "models/weight_store.h"

#include <utility>

#include "models/host_tensor.h"
#include "models/safetensors.h"

namespace oriel {

WeightStore::WeightStore(Device& device, std::unique_ptr<Experts> experts, LoadProgress progress,
                         MatrixLoaded matrix_loaded)
    : device_(device),
      experts_(std::move(experts)),
      consumed_([progress = std::move(progress)](std::span<const std::byte> bytes) {
        drop_mapped_pages(bytes);
        progress(bytes.size());
      }),
      matrix_loaded_(std::move(matrix_loaded)) {}

std::vector<float> WeightStore::read(const HostTensor& tensor) {
  std::vector<float> values = floats_of(tensor);
  consumed_(bytes_of(tensor));
  return values;
}

const Matrix& WeightStore::load(const LinearWeights& weights) {
  std::vector<float> bias;
  for (const HostTensor& part : weights.biases) {
    const std::vector<float> values = read(part);
    bias.insert(bias.end(), values.begin(), values.end());
  }
  const Matrix& matrix = *matrices_.emplace_back(device_.load_matrix(
      {weights.parts, weights.transposed, bias, consumed_, weights.input_sizes}));
  matrix_loaded_(matrix, weights);
  return matrix;
}

Norm WeightStore::load(const NormWeights& weights) {
  const std::vector<float> stored = read(weights.weight);
  std::vector<float> weight(weights.size, weights.weight_scale);
  for (std::size_t i = 0; i < weight.size() && !stored.empty(); ++i) {
    weight[i] *= stored[i % stored.size()] + weights.weight_offset;
  }
  return {weights.kind, weights.epsilon, load(weight), load(weights.bias)};
}

DeviceSpan<const float> WeightStore::load(const HostTensor& values) { return load(read(values)); }

DeviceSpan<const float> WeightStore::load(std::span<const float> values) {
  if (values.empty()) return {};
  const Buffer& buffer = vectors_.emplace_back(device_.allocate(values.size_bytes()));
  device_.upload(std::as_bytes(values), buffer.data());
  return buffer.as<const float>().subspan(0, values.size());
}

int WeightStore::load(ExpertsSource source) {
  source.consumed = consumed_;
  experts_->load_layer(source);
  return expert_layers_++;
}

}  // namespace oriel
