#include "models/loading/loader.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "config/error.h"
#include "models/loading/adapters.h"
#include "weights/formats/gguf/types.h"

namespace oriel {

Loader::Loader(Device& device, const ModelOptions& options, std::span<const Adapter> adapters,
               DeviceWeights& weights, const DeviceWeights* served)
    : device_(device),
      options_(options),
      adapters_(adapters),
      weights_(weights),
      served_(served),
      consumed_([&options](std::span<const std::byte> bytes) {
        drop_mapped_pages(bytes);
        options.progress(bytes.size());
      }) {}

template <typename T>
DeviceSpan<const T> Loader::upload(std::span<const T> values) {
  if (values.empty()) return {};
  const Buffer& buffer =
      weights_.vectors.emplace_back(device_.memory().allocate(values.size_bytes()));
  device_.ops().upload(std::as_bytes(values), buffer.data());
  return buffer.as<const T>().subspan(0, values.size());
}

std::vector<float> Loader::read(const HostTensor& tensor) {
  std::vector<float> values = floats_of(tensor);
  consumed_(bytes_of(tensor));
  return values;
}

Linear Loader::load(const LinearWeights& weights) {
  std::vector<float> bias;
  for (const HostTensor& part : weights.biases) {
    const std::vector<float> values = floats_of(part);  // It may not be mapped.
    bias.insert(bias.end(), values.begin(), values.end());
  }
  const Matrix& matrix = *weights_.matrices.emplace_back(device_.ops().load_matrix(
      {weights.parts, weights.transposed, bias, weights.decoded ? Consumed() : consumed_,
       weights.input_sizes, weights.gated}));
  options_.matrix_loaded(matrix, weights);
  const LowRankLayout updates(adapters_, weights);
  if (updates.pieces.empty()) return {matrix, {}, weights.clips};
  return {matrix,
          {upload<LowRankAdapter>(updates.adapters), upload<LowRankPiece>(updates.pieces),
           upload<std::uint16_t>(updates.weights()), updates.most_terms}};
}

Norm Loader::load(const NormWeights& weights) {
  const std::vector<float> stored =
      weights.is_mapped ? read(weights.weight) : floats_of(weights.weight);
  std::vector<float> weight(weights.size, weights.weight_scale);
  for (std::size_t i = 0; i < weight.size() && !stored.empty(); ++i) {
    weight[i] *= stored[i % stored.size()] + weights.weight_offset;
  }
  return {weights.kind, weights.epsilon, load(weight), load(weights.bias), weights.groups};
}

DeviceSpan<const float> Loader::load(const HostTensor& values) { return load(read(values)); }

DeviceSpan<const float> Loader::load(std::span<const float> values) { return upload(values); }

DeviceSpan<const std::int32_t> Loader::load(std::span<const std::int32_t> indices) {
  return upload(indices);
}

const RotaryTable& Loader::load(const Rope& rope) {
  const auto found = std::ranges::find(weights_.rotaries, rope, &RotaryTable::rope);
  if (found != weights_.rotaries.end()) return *found;
  weights_.rotaries.push_back({rope, load(rope_frequencies(rope, max_seq_len())),
                               Scratch(device_, DType::kF32, options_.max_rows, rope.dimensions)});
  return weights_.rotaries.back();
}

KeysAndValues Loader::add_keys_and_values(CacheScales scales) {
  const auto [place, is_new] = keys_and_values_.emplace(block_, KeysAndValues{add_index(), scales});
  expect(is_new, "a block has one layer with keys and values");
  weights_.cache_scales[place->second.index] = scales;
  return place->second;
}

int Loader::load(ExpertsSource source) {
  // GGUF's MXFP4 is repacked for the kernels, one layer at a time. The copies are not mapped, so
  // dropping their pages would lose them, and their neighbours on the heap.
  std::deque<std::vector<std::byte>> copies;
  std::map<const std::byte*, const std::byte*> copy_starts;  // By their ends.
  const auto repack = [&](ExpertMatrix& matrix, const WeightType& wanted) {
    for (HostTensor& part : matrix.parts) {
      if (!part.type.is(gguf::kMxfp4) || !wanted.is(kMxfp4Weights)) continue;
      std::vector<std::byte>& copy = copies.emplace_back();
      consumed_(bytes_of(std::exchange(part, gguf::as_mxfp4(part, copy))));
      copy_starts[copy.data() + copy.size()] = copy.data();
    }
  };
  for (ExpertWeights& expert : source.experts) {
    repack(expert.gate_up, source.shape.gate_up);
    repack(expert.down, source.shape.down);
  }
  source.consumed = [&](std::span<const std::byte> bytes) {
    const auto copy = copy_starts.upper_bound(bytes.data());
    if (copy == copy_starts.end() || std::less()(bytes.data(), copy->second)) consumed_(bytes);
  };
  weights_.experts->load_layer(source);
  return expert_layers_++;
}

}  // namespace oriel
