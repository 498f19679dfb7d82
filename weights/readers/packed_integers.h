// A linear layer's integers, read in place from the tensors of an AWQ, GPTQ or compressed-tensors
// checkpoint. The formats differ only in where they put each value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "weights/host_tensor.h"

namespace oriel {

// Runs of 2^run_shift neighbours lie side by side, and `step` values lie between the runs' starts.
struct PackedAxis {
  std::int64_t step = 0;
  int run_shift = 0;
  bool evens_first = false;  // Within each of AWQ's runs of 8.

  [[nodiscard]] std::int64_t operator()(int index) const {
    const int inside = index & ((1 << run_shift) - 1);
    return (index >> run_shift) * step + (evens_first ? inside / 2 + inside % 2 * 4 : inside);
  }
};

// A value for each output and each input, or each group of inputs. Low nibbles come first.
struct PackedGrid {
  std::span<const std::byte> bytes;
  int bits = 0;
  PackedAxis by_output;
  PackedAxis by_input;
  int plus = 0;  // Is added to each integer, modulo the codes' range.
};

struct PackedLayer {
  int outputs = 0;
  int inputs = 0;
  IntegerFormat format;
  PackedGrid codes;
  PackedGrid zeros;  // Not read if the format is symmetric.
  PackedGrid scales;
};

// `order` lists the inputs group by group. It is empty if they lie so already.
HostTensor packed_matrix(const PackedLayer& layer, std::vector<std::int32_t> order);

// If `down` reorders its inputs and `ups` are whole packed matrices that each make all of them, has
// those make them in that order instead, so that nothing is moved in a step.
void fold_input_order(std::span<HostTensor> ups, HostTensor& down);

inline constexpr int kIntegerRun = 32;  // Every group's size is a multiple.

}  // namespace oriel
