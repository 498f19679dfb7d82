#include "models/model.h"

#include <algorithm>

#include "config/error.h"
#include "models/precision.h"

namespace oriel {
namespace {

LinearWeights table(const HostTensor& tensor) { return {.parts = {tensor}}; }

LinearWeights head_of(const ModelDescription& model) {
  return {.parts = {model.head.value_or(model.embedding)},
          .input_sizes = sizes_after(model.final_norm)};
}

// The same bytes, as rows of another type.
Tensor reinterpreted(Tensor tensor, DType type) {
  const int ratio = static_cast<int>(size_of(tensor.type) / size_of(type));
  return {tensor.data, type, tensor.rows, tensor.cols * ratio, tensor.stride * ratio};
}

std::unique_ptr<Experts> open_experts(const ModelDescription& description, const Backend& backend,
                                      const ModelOptions& options) {
  const std::vector<ExpertsShape> shapes = description.experts_shapes();
  if (shapes.empty()) return nullptr;
  return backend.make_experts({.shape = shapes.front(),
                               .layers = static_cast<int>(shapes.size()),
                               .max_rows = options.max_rows,
                               .cached_experts = options.cached_experts});
}

}  // namespace

Model::Model(const ModelDescription& description, const Backend& backend,
             const ModelOptions& options)
    : route_{.device = backend.device.get(), .collectives = backend.collectives.get()},
      shape_(description, options.max_rows, options.sampled_rows),
      workspace_(*route_.device, shape_),
      weights_(*route_.device, open_experts(description, backend, options), options.progress,
               options.matrix_loaded),
      embedding_(
          weights_.load(description.head ? table(description.embedding) : head_of(description))),
      head_(description.head ? weights_.load(head_of(description)) : embedding_),
      position_embedding_(description.position_embedding
                              ? &weights_.load(table(*description.position_embedding))
                              : nullptr),
      embedding_scale_(description.embedding_scale),
      logit_soft_cap_(description.logit_soft_cap),
      final_norm_(weights_.load(description.final_norm)) {
  expect(position_embedding_ == nullptr || options.max_seq_len <= position_embedding_->outputs(),
         "every position has a learned embedding");
  route_.experts = weights_.experts();
  if (description.block_inputs) block_inputs_.emplace(*description.block_inputs, weights_);
  load_blocks(description, options.max_seq_len);
  route_.device->reserve(shape_.rows, shape_.logit_rows, vocab_size());
}

void Model::load_blocks(const ModelDescription& description, Position max_seq_len) {
  int attention_layers = 0;
  int recurrent_layers = 0;
  std::vector<int> cache_indices;
  blocks_.reserve(description.blocks.size());
  for (const BlockDescription& block : description.blocks) {
    const std::optional<AttentionDescription>& attention = block.attention;
    if (attention && attention->kv_source) {
      cache_indices.push_back(cache_indices.at(*attention->kv_source));
    } else {
      cache_indices.push_back(attention ? attention_layers++ : recurrent_layers++);
      last_writer_ = static_cast<int>(blocks_.size());
    }
    route_.blocks.push_back(static_cast<int>(blocks_.size()));
    blocks_.emplace_back(block, cache_indices.back(), weights_);
    rotary_of_block_.push_back(rotary_for(attention ? attention->rope : Rope{}, max_seq_len));
  }
}

int Model::rotary_for(const Rope& rope, Position max_seq_len) {
  const auto index = std::ranges::find(rotaries_, rope, &Rotary::rope) - rotaries_.begin();
  if (index == std::ssize(rotaries_)) {
    rotaries_.push_back({rope, weights_.load(rope_frequencies(rope, max_seq_len)),
                         Scratch(*route_.device, DType::kF32, shape_.rows, rope.dimensions)});
  }
  return static_cast<int>(index);
}

void Model::forward(const Batch& batch, PagedAttention* attention, Recurrence* recurrence) {
  const Pass pass{*route_.device, workspace_,     attention,
                  recurrence,     route_.experts, route_.collectives};
  const int count = static_cast<int>(blocks_.size());
  Tensor residual = embed(batch);
  const Tensor inputs =
      block_inputs_ ? block_inputs_->make(pass, batch.tokens, residual) : Tensor{};
  const Tensor hidden = workspace_.hidden.view(residual.rows, residual.cols);
  pass.device.norm(residual, blocks_[route_.blocks.front()].first_norm(), hidden);

  for (auto next = route_.blocks.begin(); next != route_.blocks.end();) {
    const int i = *next++;
    Tensor mixed = blocks_[i].mix(pass, hidden, rotaries_[rotary_of_block_[i]].view(hidden.rows));
    // Once the cache is written, only the rows that want logits need go on.
    if (i == last_writer_ && batch.outputs.empty()) return;
    Tensor own_input = inputs.slice_cols(inputs.cols / count * i, inputs.cols / count);
    const bool last = next == route_.blocks.end();
    if (last && batch.outputs.size < batch.tokens.size) {
      mixed = gather(mixed, batch.outputs, workspace_.wide);
      residual = gather(residual, batch.outputs, workspace_.output_residual);
      if (block_inputs_) own_input = gather(own_input, batch.outputs, workspace_.block_embedding);
    }
    blocks_[i].finish(pass, mixed, own_input, residual,
                      last ? final_norm_ : blocks_[*next].first_norm());
  }
}

Tensor Model::embed(const Batch& batch) {
  const int rows = static_cast<int>(batch.tokens.size);
  const Tensor residual = workspace_.residual.view(rows, embedding_.inputs());
  route_.device->embed(embedding_, batch.tokens, embedding_scale_, /*accumulate=*/false, residual);
  if (position_embedding_ != nullptr) {
    route_.device->embed(*position_embedding_, batch.positions, 1, /*accumulate=*/true, residual);
  }
  for (const Rotary& rotary : rotaries_) {
    if (rotary.frequencies.empty()) continue;
    route_.device->rotary_table(batch.positions, rotary.frequencies, rotary.rope.amplitude,
                                rotary.view(rows));
  }
  return residual;
}

// `to` is of in's type, or of a wider one.
Tensor Model::gather(Tensor in, DeviceSpan<const std::int32_t> rows, const Scratch& to) {
  Tensor out = to.view(static_cast<int>(rows.size), in.cols);
  out.type = in.type;
  // Gathering copies bits, so the fp32 residual can pass as wider rows of the activation type.
  const DType type = route_.device->activation_type();
  route_.device->gather_rows(reinterpreted(in, type), rows, reinterpreted(out, type));
  return out;
}

Tensor Model::logits(int count) const {
  return workspace_.logits.view(count, shape_.logits).slice_cols(0, vocab_size());
}

void Model::make_logits(int first, int count) {
  const Tensor out = logits(count);
  const Tensor hidden = workspace_.hidden.view(first + count, head_.inputs());
  route_.device->matmul(hidden.slice_rows(first, count), head_, out);
  if (logit_soft_cap_ > 0) route_.device->soft_cap(out, logit_soft_cap_);
}

}  // namespace oriel
