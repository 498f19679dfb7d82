#include "models/families/recurrent.h"

#include <fmt/format.h>

namespace oriel {

RecurrentMixer read_recurrent(const DecoderReader& reader, const std::string& at,
                              RecurrenceKind kind, const RecurrentKeys& keys, int value_size,
                              bool bias) {
  constexpr int kMaxConvWidth = 64;
  const ModelConfig& config = reader.config();
  const RecurrentShape shape{.kind = kind,
                             .heads = config.integer(keys.heads, 1, kMaxHeads),
                             .key_heads = config.integer(keys.key_heads, 1, kMaxHeads),
                             .key_size = config.integer(keys.key_size, 1, kMaxHeadSize),
                             .value_size = value_size,
                             .conv_width = config.integer(keys.conv_width, 1, kMaxConvWidth)};
  if (shape.heads % shape.key_heads != 0) {
    config.reject(keys.key_heads, fmt::format("is {}, which does not divide {}, {}",
                                              shape.key_heads, keys.heads, shape.heads));
  }
  if (reader.activation() != Activation::kSilu) {
    config.reject("hidden_act", "must be silu in a model with recurrent layers");
  }
  const Checkpoint& checkpoint = reader.checkpoint();
  return {.shape = shape,
          .output = reader.linear(at, {{"out_proj", reader.hidden()}}, shape.output_cols(), bias),
          .conv_weight = {checkpoint.tensor(at + "conv1d.weight",
                                            {shape.conv_channels(), 1, shape.conv_width})},
          .step_bias = checkpoint.vector(at + "dt_bias", shape.heads),
          .log_rate = checkpoint.vector(at + "A_log", shape.heads)};
}

}  // namespace oriel
