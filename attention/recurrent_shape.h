// The sizes of a recurrent layer. Both kinds keep a [key_size, value_size] matrix for each head,
// behind a short causal convolution, all in fp32.
#pragma once

#include <cstddef>

namespace oriel {

// A head's matrix has room for a multiple of this many values.
inline constexpr int kStateColumns = 32;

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

  // A layer's state is the convolution's last conv_width - 1 inputs, padded to whole cache lines,
  // and then the heads' matrices. How a matrix is arranged is the back end's choice.
  [[nodiscard]] std::size_t conv_floats() const {
    return (static_cast<std::size_t>(conv_width - 1) * conv_channels() + 15) / 16 * 16;
  }
  [[nodiscard]] std::size_t head_floats() const {
    const std::size_t strips = (value_size + kStateColumns - 1) / kStateColumns;
    return strips * kStateColumns * key_size;
  }
  [[nodiscard]] std::size_t state_floats() const { return conv_floats() + heads * head_floats(); }
};

}  // namespace oriel
