// The decoder that most families share, under the tensor names and config keys that Llama set:
// RMS norms, grouped-query attention with RoPE, and a gated MLP. A family says how it differs.
#pragma once

#include <functional>
#include <string>

#include "config/model_config.h"
#include "models/checkpoint.h"
#include "models/description.h"

namespace oriel {

// Bounds on config values, far above any published model's.
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxVocabulary = 1 << 22;

struct DecoderStyle {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;    // Each head's query and key are normed.
  bool output_norms = false;  // Attention and the MLP are normed after as well as before.
  float norm_weight_offset = 0;
  const char* activation_key = "hidden_act";

  // Which layers have the config's sliding_window, unless its layer_types says. If this is empty,
  // no layer has a window.
  std::function<bool(int layer)> slides;
  RopeKeys sliding_rope = {"sliding_attention"};
};

ModelDescription describe_decoder(std::string family, const ModelConfig& config,
                                  const Checkpoint& checkpoint, const DecoderStyle& style);

// The `slides` of both Qwens: with use_sliding_window, the layers from max_window_layers on.
std::function<bool(int layer)> upper_layers_slide(const ModelConfig& config);

// What every Gemma adds to describe_decoder; `style` says what one generation adds to that.
ModelDescription describe_gemma_decoder(std::string family, const ModelConfig& config,
                                        const Checkpoint& checkpoint, DecoderStyle style);

// A cap for tanh soft-capping, or 0 for none.
float read_soft_cap(const ModelConfig& config, const char* key);

Activation read_activation(const ModelConfig& config, const char* key);

// Sets the model's embedding and, unless the two are tied, its head.
void describe_vocabulary(const ModelConfig& config, const Checkpoint& checkpoint,
                         const std::string& embedding_name, int hidden, ModelDescription& model);

}  // namespace oriel
