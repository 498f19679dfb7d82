#include "models/model.h"

#include <algorithm>

#include "config/error.h"

namespace oriel {
namespace {

// Logits are made in batches of about this size: a row can be a megabyte, and a scored prompt wants
// thousands of rows.
constexpr int kLogitBytes = 32 << 20;
constexpr int kMinLogitRows = 64;
constexpr int kMaxLogitRows = 256;

// Rows of logits start on a cache line, whatever the vocabulary's size.
constexpr int padded(int cols) { return (cols + 15) / 16 * 16; }

LinearWeights table(const HostTensor& tensor) { return {.parts = {tensor}}; }

// The same bytes, as rows of another type.
Tensor reinterpreted(Tensor tensor, DType type) {
  const int ratio = static_cast<int>(size_of(tensor.type) / size_of(type));
  return {tensor.data, type, tensor.rows, tensor.cols * ratio, tensor.stride * ratio};
}

}  // namespace

Model::Model(const ModelDescription& description, Device& device, int max_rows,
             Position max_seq_len)
    : device_(device),
      weights_(device),
      embedding_(weights_.load(table(description.embedding))),
      head_(description.head ? weights_.load(table(*description.head)) : embedding_),
      position_embedding_(description.position_embedding
                              ? &weights_.load(table(*description.position_embedding))
                              : nullptr),
      embedding_scale_(description.embedding_scale),
      logit_soft_cap_(description.logit_soft_cap),
      final_norm_(weights_.load(description.final_norm)) {
  expect(position_embedding_ == nullptr || max_seq_len <= position_embedding_->outputs(),
         "every position has a learned embedding");
  blocks_.reserve(description.blocks.size());
  for (const BlockDescription& block : description.blocks) {
    const int index = static_cast<int>(blocks_.size());
    blocks_.push_back({weights_.load(block.before_attention),
                       SelfAttention(block.attention, index, weights_),
                       weights_.load(block.after_attention), weights_.load(block.before_mlp),
                       Mlp(block.mlp, weights_), weights_.load(block.after_mlp),
                       rotary_for(block.attention.rope, max_rows, max_seq_len)});
  }
  allocate_activations(max_rows);
}

int Model::rotary_for(const Rope& rope, int max_rows, Position max_seq_len) {
  const auto index = std::ranges::find(rotaries_, rope, &Rotary::rope) - rotaries_.begin();
  if (index == std::ssize(rotaries_)) {
    rotaries_.push_back({rope, weights_.load(rope_frequencies(rope, max_seq_len)),
                         rope.dimensions > 0
                             ? Scratch(device_, DType::kF32, max_rows, rope.dimensions)
                             : Scratch()});
  }
  return static_cast<int>(index);
}

void Model::allocate_activations(int max_rows) {
  int wide = 0;
  int narrow = 0;
  for (const Block& block : blocks_) {
    wide = std::max({wide, block.attention.wide_cols(), block.mlp.wide_cols()});
    narrow = std::max({narrow, block.attention.narrow_cols(), block.mlp.narrow_cols()});
  }
  const DType type = device_.activation_type();
  const int hidden = embedding_.inputs();
  residual_ = Scratch(device_, DType::kF32, max_rows, hidden);
  output_residual_ = Scratch(device_, DType::kF32, max_rows, hidden);
  hidden_ = Scratch(device_, type, max_rows, hidden);
  workspace_ = {Scratch(device_, type, max_rows, wide), Scratch(device_, type, max_rows, narrow)};

  const int fitting = kLogitBytes / static_cast<int>(sizeof(float)) / vocab_size();
  max_logit_rows_ = std::min(max_rows, std::clamp(fitting, kMinLogitRows, kMaxLogitRows));
  logits_ = Scratch(device_, DType::kF32, max_logit_rows_, padded(vocab_size()));
  device_.reserve(max_rows, max_logit_rows_, vocab_size());
}

void Model::forward(const Batch& batch, PagedAttention& cache) {
  Tensor residual = embed(batch);
  const int rows = residual.rows;
  const Tensor hidden = hidden_.view(rows, residual.cols);
  device_.norm(residual, blocks_.front().before_attention, hidden);
  const auto attend = [&](const Block& block) {
    return block.attention.attend(device_, cache, hidden, rotaries_[block.rotary].view(rows),
                                  workspace_);
  };
  for (std::size_t i = 0; i + 1 < blocks_.size(); ++i) {
    finish_block(blocks_[i], attend(blocks_[i]), residual, blocks_[i + 1].before_attention);
  }

  // Once the last keys and values are written, only the rows that want logits need go on.
  Tensor attended = attend(blocks_.back());
  if (batch.outputs.empty()) return;
  if (batch.outputs.size < batch.tokens.size) {
    attended = gather(attended, batch.outputs, workspace_.wide);
    residual = gather(residual, batch.outputs, output_residual_);
  }
  finish_block(blocks_.back(), attended, residual, final_norm_);
}

Tensor Model::embed(const Batch& batch) {
  const int rows = static_cast<int>(batch.tokens.size);
  const Tensor residual = residual_.view(rows, embedding_.inputs());
  device_.embed(embedding_, batch.tokens, embedding_scale_, /*accumulate=*/false, residual);
  if (position_embedding_ != nullptr) {
    device_.embed(*position_embedding_, batch.positions, 1, /*accumulate=*/true, residual);
  }
  for (const Rotary& rotary : rotaries_) {
    if (rotary.frequencies.empty()) continue;
    device_.rotary_table(batch.positions, rotary.frequencies, rotary.rope.amplitude,
                         rotary.view(rows));
  }
  return residual;
}

Tensor Model::gather(Tensor in, DeviceSpan<const std::int32_t> rows, const Scratch& to) {
  // Gathering copies bits, so the fp32 residual can pass as wider rows of the activation type.
  const DType type = device_.activation_type();
  const Tensor out = to.view(static_cast<int>(rows.size), in.cols);
  device_.gather_rows(reinterpreted(in, type), rows, reinterpreted(out, type));
  return out;
}

// Leaves next(residual) in hidden_.
void Model::finish_block(const Block& block, Tensor attended, Tensor residual, const Norm& next) {
  const Tensor hidden = hidden_.view(residual.rows, residual.cols);
  block.attention.project(device_, attended, hidden);
  if (!block.after_attention.weight.empty()) device_.norm(hidden, block.after_attention, hidden);
  device_.add_norm(residual, hidden, block.before_mlp, hidden);
  block.mlp.apply(device_, hidden, workspace_, hidden);
  if (!block.after_mlp.weight.empty()) device_.norm(hidden, block.after_mlp, hidden);
  device_.add_norm(residual, hidden, next, hidden);
}

Tensor Model::logits(int first, int count) {
  Tensor out = logits_.view(count, padded(vocab_size()));
  out.cols = vocab_size();
  device_.matmul(hidden_.view(first + count, head_.inputs()).slice_rows(first, count), head_, out);
  if (logit_soft_cap_ > 0) device_.soft_cap(out, logit_soft_cap_);
  return out;
}

}  // namespace oriel
