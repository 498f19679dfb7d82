// Qwen3-MoE: Qwen3 with experts in place of the MLP, in every layer or in some.
#include <algorithm>

#include "models/families/families.h"
#include "models/families/mixture.h"

namespace oriel {

ModelDescription describe_qwen3_moe(const ModelConfig& file, const Checkpoint& checkpoint) {
  const ModelConfig config = file.with_defaults(R"({
    "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
    "num_attention_heads": 32, "num_key_value_heads": 4, "hidden_act": "silu",
    "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
    "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
    "moe_intermediate_size": 768, "decoder_sparse_step": 1
  })");
  const bool slides = config.flag("use_sliding_window");
  const int period = config.integer("decoder_sparse_step", 1, kMaxLayers);
  const std::vector<std::int64_t> dense = config.integers("mlp_only_layers");
  const DecoderReader reader(config, checkpoint,
                             {.qkv_bias = config.flag("attention_bias"),
                              .output_bias = config.flag("attention_bias"),
                              .head_norms = true,
                              .slides = [slides](int) { return slides; }});
  return reader.describe("Qwen3-MoE", [&](const DecoderLayer& layer) {
    SelfAttention attention = reader.attention(layer);
    if ((layer.index + 1) % period != 0 || std::ranges::count(dense, layer.index) > 0) {
      return reader.block(layer, std::move(attention),
                          reader.mlp(layer.at + "mlp.", reader.width("intermediate_size")));
    }
    RoutedExperts experts =
        read_experts(reader, layer.at + "mlp.", "gate", {"moe_intermediate_size"});
    experts.source.normalize = config.flag("norm_topk_prob");
    return reader.block(layer, std::move(attention), std::move(experts));
  });
}

}  // namespace oriel
