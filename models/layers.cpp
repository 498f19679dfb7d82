#include "models/layers.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "compute/integer_rows.h"
#include "models/host_tensor.h"

namespace oriel {
namespace {

std::vector<float> transposed_floats(std::span<const HostTensor> stacked) {
  const std::vector<float> stored = floats_of(stacked);
  const std::size_t cols = stacked.front().cols;
  std::vector<float> values(stored.size());
  for (std::size_t i = 0; i < stored.size(); ++i) {
    values[i % cols * (stored.size() / cols) + i / cols] = stored[i];
  }
  return values;
}

std::vector<float> decay_rates(const HostTensor& log_rate) {
  std::vector<float> rates = floats_of(log_rate);
  for (float& rate : rates) rate = -std::exp(rate);
  return rates;
}

LinearWeights down_after(const Matrix& up, LinearWeights down) {
  if (up.outputs() == 2 * down.inputs()) down.input_sizes = activation_sizes(up);
  return down;
}

// Runs `matrix` over `in`, into `scratch`.
Tensor product(Device& device, Tensor in, const Matrix& matrix, const Scratch& scratch) {
  const Tensor out = scratch.view(in.rows, matrix.outputs());
  device.matmul(in, matrix, out);
  return out;
}

}  // namespace

void norm_in_place(Device& device, const Norm& norm, Tensor values) {
  if (!norm.weight.empty()) device.norm(values, norm, values);
}

SelfAttention::SelfAttention(const AttentionDescription& description, int index, WeightStore& store)
    : qkv_(store.load(description.qkv)),
      output_(store.load(description.output)),
      layer_{.index = index,
             .scale = description.scale,
             .soft_cap = description.soft_cap,
             .query_norm = store.load(description.query_norm),
             .key_norm = store.load(description.key_norm),
             .value_norm = store.load(description.value_norm),
             .sinks = store.load(description.sinks),
             .shares_kv = description.kv_source.has_value()},
      gated_(description.gated) {}

Tensor SelfAttention::mix(const Pass& pass, Tensor in, Tensor rotary) const {
  const Tensor all = product(pass.device, in, qkv_, pass.workspace.wide);
  const Tensor attended = pass.workspace.narrow.view(in.rows, output_.inputs());
  const int qkv_cols = all.cols - (gated_ ? attended.cols : 0);
  pass.attention->attend(layer_, all.slice_cols(0, qkv_cols), rotary, attended);
  if (gated_) pass.device.sigmoid_gate(all.slice_cols(qkv_cols, attended.cols), attended);
  return attended;
}

RecurrentMixer::RecurrentMixer(const RecurrentDescription& description, int index,
                               WeightStore& store)
    : input_(store.load(description.input)),
      output_(store.load(description.output)),
      layer_{.index = index,
             .conv_weight = store.load(transposed_floats(description.conv_weight)),
             .conv_bias = store.load(floats_of(description.conv_bias)),
             .step_bias = store.load(description.step_bias),
             .rate = store.load(decay_rates(description.log_rate)),
             .skip = store.load(description.skip),
             .min_step = description.min_step,
             .max_step = description.max_step,
             .norm = store.load(description.norm)} {}

Tensor RecurrentMixer::mix(const Pass& pass, Tensor in) const {
  const Tensor out = pass.workspace.narrow.view(in.rows, output_.inputs());
  pass.recurrence->advance(layer_, product(pass.device, in, input_, pass.workspace.wide), out);
  return out;
}

Mlp::Mlp(const MlpDescription& description, WeightStore& store)
    : up_(store.load(description.up)),
      down_(store.load(down_after(up_, description.down))),
      activation_(description.activation),
      output_gate_(description.output_gate ? &store.load(*description.output_gate) : nullptr),
      output_norm_(store.load(description.output_norm)) {}

void Mlp::apply(const Pass& pass, Tensor hidden) const {
  Device& device = pass.device;
  const bool gated = output_gate_ != nullptr;
  const Tensor gate =
      gated ? product(device, hidden, *output_gate_, pass.workspace.scalars) : Tensor{};
  const Tensor activated = pass.workspace.narrow.view(hidden.rows, down_.inputs());
  device.activated_matmul(activation_, hidden, up_,
                          pass.workspace.wide.view(hidden.rows, up_.outputs()), activated);
  device.matmul(activated, down_, hidden);
  if (gated) device.sigmoid_gate(gate, hidden);
}

RoutedExperts::RoutedExperts(const ExpertsDescription& description, WeightStore& store)
    : router_(store.load(description.router)),
      layer_(store.load(description.source)),
      router_norm_(store.load(description.router_norm)),
      input_norm_(store.load(description.input_norm)),
      output_norm_(store.load(description.output_norm)) {}

void RoutedExperts::apply(const Pass& pass, Tensor residual, Tensor in, Tensor out) const {
  const auto normed_by = [&](const Norm& norm) {
    if (norm.weight.empty()) return in;
    pass.device.norm(residual, norm, out);
    return out;
  };
  const Tensor logits =
      product(pass.device, normed_by(router_norm_), router_, pass.workspace.scalars);
  pass.experts->apply(layer_, normed_by(input_norm_), logits, out);
}

BlockInput::BlockInput(const BlockInputDescription& description, WeightStore& store)
    : gate_(store.load(description.gate)),
      projection_(store.load(description.projection)),
      norm_(store.load(description.norm)),
      activation_(description.activation) {}

void BlockInput::apply(const Pass& pass, Tensor input, Tensor hidden) const {
  // Laid beside the gate, the input is multiplied as a gated MLP's up projection is.
  const Tensor pair = pass.workspace.wide.view(hidden.rows, 2 * input.cols);
  const Tensor activated = pass.workspace.narrow.view(hidden.rows, input.cols);
  pass.device.matmul(hidden, gate_, pair.slice_cols(0, input.cols));
  pass.device.norm(input, Norm{}, pair.slice_cols(input.cols, input.cols));
  pass.device.activate(activation_, pair, activated);
  pass.device.matmul(activated, projection_, hidden);
  norm_in_place(pass.device, norm_, hidden);
}

BlockInputs::BlockInputs(const BlockInputsDescription& description, WeightStore& store)
    : table_(store.load(LinearWeights{.parts = {description.table}})),
      projection_(store.load(description.projection)),
      norm_(store.load(description.norm)) {}

Tensor BlockInputs::make(const Pass& pass, DeviceSpan<const std::int32_t> tokens,
                         Tensor embedding) const {
  constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
  const auto root = [](int size) { return std::sqrt(static_cast<float>(size)); };
  const int size = static_cast<int>(norm_.weight.size);
  const Workspace& workspace = pass.workspace;

  const Tensor scaled = workspace.hidden.view(embedding.rows, embedding.cols);
  pass.device.scaled_sum(1 / root(embedding.cols), embedding, 0, embedding, scaled);
  const Tensor inputs = product(pass.device, scaled, projection_, workspace.block_inputs);
  norm_in_place(pass.device, norm_,
                workspace.block_inputs.view(inputs.rows * (inputs.cols / size), size));
  const Tensor embedded = workspace.block_embedding.view(inputs.rows, inputs.cols);
  pass.device.embed(table_, tokens, root(size), /*accumulate=*/false, embedded);
  pass.device.scaled_sum(kRootHalf, inputs, kRootHalf, embedded, inputs);
  return inputs;
}

}  // namespace oriel
