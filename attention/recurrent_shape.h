// The sizes of a recurrent layer. Both kinds keep a [key_size, value_size] matrix for each head,
// behind a short causal convolution, all in fp32.
#pragma once

namespace oriel {

enum class RecurrenceKind { kGatedDelta, kMamba2 };

struct RecurrentShape {
  RecurrenceKind kind = RecurrenceKind::kGatedDelta;
  int heads = 0;
  int key_heads = 0;   // Mamba's groups. Head h reads key head h / (heads / key_heads).
  int key_size = 0;    // Mamba's state size.
  int value_size = 0;  // Mamba's head size.
  int conv_width = 0;

  [[nodiscard]] int output_cols() const { return heads * value_size; }
  [[nodiscard]] int conv_channels() const { return output_cols() + 2 * key_heads * key_size; }
  [[nodiscard]] int input_cols() const {
    return output_cols() + conv_channels() + (kind == RecurrenceKind::kGatedDelta ? 2 : 1) * heads;
  }
};

}  // namespace oriel
