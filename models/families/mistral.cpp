// Mistral: Llama with a sliding window on every layer or, in Ministral, on those that it lists.
#include "models/families/decoder.h"
#include "models/families/families.h"

namespace oriel {

ModelDescription describe_mistral(const ModelConfig& file, const Checkpoint& checkpoint) {
  const ModelConfig config = file.with_defaults(R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
    "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_act": "silu",
    "max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
    "sliding_window": 4096
  })");
  return describe_decoder("Mistral", config, checkpoint, {.slides = [](int) { return true; }});
}

}  // namespace oriel
