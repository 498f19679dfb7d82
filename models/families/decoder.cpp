#include "models/families/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

namespace oriel {
namespace {

constexpr int kMaxInteger = std::numeric_limits<int>::max();
constexpr int kMaxHeadSize = 1024;

AttentionShape read_attention_shape(const ModelConfig& config, int hidden) {
  const int heads = config.integer("num_attention_heads", 1, kMaxHeads);
  const int kv_heads = config.optional_integer("num_key_value_heads", 1, kMaxHeads).value_or(heads);
  if (heads % kv_heads != 0) {
    config.reject(
        "num_key_value_heads",
        fmt::format("is {}, which does not divide num_attention_heads, {}", kv_heads, heads));
  }
  const int size = config.optional_integer("head_dim", 2, kMaxHeadSize).value_or(hidden / heads);
  if (size < 2 || size > kMaxHeadSize || size % 2 != 0) {
    config.reject("head_dim", fmt::format("comes to {}, but must be even and from 2 to {}", size,
                                          kMaxHeadSize));
  }
  return {heads, kv_heads, size};
}

// Each layer's window, or 0 for a full layer.
std::vector<Position> read_windows(const ModelConfig& config, const DecoderStyle& style) {
  const int layers = config.integer("num_hidden_layers", 1, kMaxLayers);
  std::vector<Position> windows(layers);
  if (!style.slides) return windows;
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layers) {
    config.reject("layer_types",
                  fmt::format("has {} entries, but num_hidden_layers is {}", types.size(), layers));
  }
  for (const std::string& type : types) {
    if (type == "sliding_attention" || type == "full_attention" || type == "attention") continue;
    config.reject("layer_types", "holds " + printable(type) +
                                     "; only full_attention and sliding_attention are supported");
  }
  for (int layer = 0; layer < layers; ++layer) {
    const bool slides = types.empty() ? style.slides(layer) : types[layer] == "sliding_attention";
    if (!slides || !config.has("sliding_window")) continue;
    windows[layer] = std::min(config.integer("sliding_window", 1, kMaxInteger), kMaxContextLength);
  }
  return windows;
}

class BlockReader {
 public:
  BlockReader(const ModelConfig& config, const Checkpoint& checkpoint, const DecoderStyle& style)
      : checkpoint_(checkpoint),
        style_(style),
        hidden_(config.integer("hidden_size", 1, kMaxWidth)),
        inner_(config.integer("intermediate_size", 1, kMaxWidth)),
        shape_(read_attention_shape(config, hidden_)),
        epsilon_(static_cast<float>(config.number("rms_norm_eps", 0, 1))),
        activation_(read_activation(config, style.activation_key)),
        full_rope_(read_rope(config, {"full_attention"}, shape_.head_size)),
        sliding_rope_(read_rope(config, style.sliding_rope, shape_.head_size)) {}

  [[nodiscard]] int hidden() const { return hidden_; }

  [[nodiscard]] NormWeights norm(const std::string& name, int size) const {
    return {.epsilon = epsilon_,
            .weight = checkpoint_.vector(name + ".weight", size),
            .weight_offset = style_.norm_weight_offset};
  }

  [[nodiscard]] BlockDescription block(const std::string& at, Position window) const {
    BlockDescription result{.before_attention = norm(at + "input_layernorm", hidden_),
                            .attention = attention(at + "self_attn.", window),
                            .before_mlp = norm(at + "post_attention_layernorm", hidden_),
                            .mlp = mlp(at + "mlp.")};
    if (style_.output_norms) {
      // In such a family, post_attention_layernorm is what its name says.
      result.after_attention = result.before_mlp;
      result.before_mlp = norm(at + "pre_feedforward_layernorm", hidden_);
      result.after_mlp = norm(at + "post_feedforward_layernorm", hidden_);
    }
    return result;
  }

 private:
  struct Part {
    const char* name;
    int outputs;
  };

  [[nodiscard]] LinearWeights linear(const std::string& at, std::initializer_list<Part> parts,
                                     int inputs, bool bias) const {
    LinearWeights weights;
    for (const auto& [name, outputs] : parts) {
      weights.parts.push_back(checkpoint_.matrix(at + name + ".weight", outputs, inputs));
      if (bias) weights.biases.push_back(checkpoint_.vector(at + name + ".bias", outputs));
    }
    return weights;
  }

  [[nodiscard]] AttentionDescription attention(const std::string& at, Position window) const {
    const int queries = shape_.heads * shape_.head_size;
    const int keys = shape_.kv_heads * shape_.head_size;
    return {.shape = {shape_.heads, shape_.kv_heads, shape_.head_size, window},
            .qkv = linear(at, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, hidden_,
                          style_.qkv_bias),
            .output = linear(at, {{"o_proj", hidden_}}, queries, style_.output_bias),
            .query_norm = style_.head_norms ? norm(at + "q_norm", shape_.head_size) : NormWeights{},
            .key_norm = style_.head_norms ? norm(at + "k_norm", shape_.head_size) : NormWeights{},
            .rope = window == 0 ? full_rope_ : sliding_rope_,
            .scale = static_cast<float>(1 / std::sqrt(shape_.head_size))};
  }

  [[nodiscard]] MlpDescription mlp(const std::string& at) const {
    return {linear(at, {{"gate_proj", inner_}, {"up_proj", inner_}}, hidden_, style_.mlp_bias),
            linear(at, {{"down_proj", hidden_}}, inner_, style_.mlp_bias), activation_};
  }

  const Checkpoint& checkpoint_;
  const DecoderStyle& style_;
  int hidden_;
  int inner_;
  AttentionShape shape_;
  float epsilon_;
  Activation activation_;
  Rope full_rope_;
  Rope sliding_rope_;
};

// Model cards have users add YaRN to a config and leave max_position_embeddings as it was.
Position read_context_length(const ModelConfig& config, const ModelDescription& model) {
  double length = config.integer("max_position_embeddings", 2, kMaxInteger);
  for (const BlockDescription& block : model.blocks) {
    const Rope& rope = block.attention.rope;
    if (rope.scaling != RopeScaling::kYarn) continue;
    length = std::max(length, rope.factor * rope.original_length);
  }
  return static_cast<Position>(std::min<double>(length, kMaxContextLength));
}

}  // namespace

ModelDescription describe_decoder(std::string family, const ModelConfig& config,
                                  const Checkpoint& checkpoint, const DecoderStyle& style) {
  const BlockReader reader(config, checkpoint, style);
  // A bare base model has no prefix, and multimodal checkpoints have come in several layouts.
  const std::string root = checkpoint.find_prefix(
      {"model.", "model.language_model.", "language_model.model.", "language_model.", ""},
      "layers.");
  ModelDescription model{.family = std::move(family)};
  for (const Position window : read_windows(config, style)) {
    const std::string at = fmt::format("{}layers.{}.", root, model.blocks.size());
    model.blocks.push_back(reader.block(at, window));
  }
  model.final_norm = reader.norm(root + "norm", reader.hidden());
  model.context_length = read_context_length(config, model);
  describe_vocabulary(config, checkpoint, root + "embed_tokens.weight", reader.hidden(), model);
  return model;
}

std::function<bool(int)> upper_layers_slide(const ModelConfig& config) {
  if (!config.flag("use_sliding_window")) return {};
  const int first = config.integer("max_window_layers", 0, kMaxInteger);
  return [first](int layer) { return layer >= first; };
}

ModelDescription describe_gemma_decoder(std::string family, const ModelConfig& config,
                                        const Checkpoint& checkpoint, DecoderStyle style) {
  if (config.flag("use_bidirectional_attention")) {
    config.reject("use_bidirectional_attention", "is set, so the model does not generate text");
  }
  style.qkv_bias = style.output_bias = config.flag("attention_bias");
  style.output_norms = true;
  style.norm_weight_offset = 1;
  style.activation_key = "hidden_activation";
  ModelDescription model = describe_decoder(std::move(family), config, checkpoint, style);
  model.embedding_scale = static_cast<float>(std::sqrt(model.hidden_size()));
  model.logit_soft_cap = read_soft_cap(config, "final_logit_softcapping");
  const double scale = 1 / std::sqrt(config.number("query_pre_attn_scalar", 1e-3, 1e9));
  for (BlockDescription& block : model.blocks) block.attention.scale = static_cast<float>(scale);
  return model;
}

float read_soft_cap(const ModelConfig& config, const char* key) {
  const bool capped = config.optional_number(key, 0, 1e9).value_or(0) != 0;
  return capped ? static_cast<float>(config.number(key, 1e-3, 1e9)) : 0;
}

Activation read_activation(const ModelConfig& config, const char* key) {
  const std::string name = config.text(key);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGeluErf;
  if (name == "relu") return Activation::kRelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::kGeluTanh;
  }
  config.reject(key, printable(name) +
                         " is not supported; the activations that are: silu, swish, "
                         "relu, gelu, gelu_new, gelu_fast, gelu_pytorch_tanh");
}

void describe_vocabulary(const ModelConfig& config, const Checkpoint& checkpoint,
                         const std::string& embedding_name, int hidden, ModelDescription& model) {
  const int vocabulary = config.integer("vocab_size", 1, kMaxVocabulary);
  const bool tied = config.flag("tie_word_embeddings");
  const std::string head_name =
      checkpoint.find_prefix({"", "language_model."}, "lm_head.") + "lm_head.weight";
  const bool has_head = checkpoint.has(head_name);

  // A tied pair may be saved under either name, or under both. If the two then differ, they were
  // trained apart, whatever the config says.
  const bool only_head = tied && has_head && !checkpoint.has(embedding_name);
  model.embedding = checkpoint.matrix(only_head ? head_name : embedding_name, vocabulary, hidden);
  if (only_head || (tied && !has_head)) return;
  const HostTensor head = checkpoint.matrix(head_name, vocabulary, hidden);
  if (!tied || !same_contents(head, model.embedding)) model.head = head;
}

}  // namespace oriel
