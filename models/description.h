// A model as plain data: its layers, and where in the checkpoint each one's weights lie. It has
// been checked in full and nothing has been loaded, so it is what memory is planned from. It must
// not outlive its checkpoint.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attention/pool_layout.h"
#include "compute/device.h"
#include "models/rope.h"

namespace oriel {

// The longest sequence of any model: fp32 holds every position up to here.
inline constexpr Position kMaxContextLength = 1 << 24;

// One matmul. Its parts' outputs are stacked.
struct LinearWeights {
  std::vector<HostTensor> parts;
  std::vector<HostTensor> biases;  // None, or one a part.
  bool transposed = false;         // The parts are [inputs, outputs].
};

// With no weight, there is no norm.
struct NormWeights {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  HostTensor weight;
  HostTensor bias;
  float weight_offset = 0;  // Gemma stores each weight less 1.
};

struct AttentionDescription {
  AttentionShape shape;
  LinearWeights qkv;
  LinearWeights output;
  NormWeights query_norm;
  NormWeights key_norm;
  Rope rope;
  float scale = 1;
  float soft_cap = 0;
};

struct MlpDescription {
  LinearWeights up;  // In a gated MLP, the gate and then the up projection.
  LinearWeights down;
  Activation activation = Activation::kSilu;
};

// residual += after_attention(attention(before_attention(residual))), and likewise for the MLP.
struct BlockDescription {
  NormWeights before_attention;
  AttentionDescription attention;
  NormWeights after_attention;
  NormWeights before_mlp;
  MlpDescription mlp;
  NormWeights after_mlp;
};

struct ModelDescription {
  std::string family;  // For people: "Gemma 3".
  Position context_length = 0;

  HostTensor embedding;  // [vocabulary, hidden]
  float embedding_scale = 1;
  std::optional<HostTensor> position_embedding;  // If learned, nothing fits past context_length.
  std::vector<BlockDescription> blocks;
  NormWeights final_norm;
  std::optional<HostTensor> head;  // Empty if the embedding serves as the head.
  float logit_soft_cap = 0;

  [[nodiscard]] int vocab_size() const { return static_cast<int>(embedding.rows); }
  [[nodiscard]] int hidden_size() const { return static_cast<int>(embedding.cols); }
  [[nodiscard]] DType weight_type() const {
    return blocks.front().attention.qkv.parts.front().type;
  }

  [[nodiscard]] std::vector<AttentionShape> attention_shapes() const {
    std::vector<AttentionShape> shapes;
    shapes.reserve(blocks.size());
    for (const BlockDescription& block : blocks) shapes.push_back(block.attention.shape);
    return shapes;
  }
};

}  // namespace oriel
