// A linear layer's integers, read in place from the tensors of an AWQ, GPTQ or compressed-tensors
// checkpoint. The formats differ only in where they put each value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "weights/host_tensor.h"

namespace oriel {

// Maps an index along one axis to an offset, counted in values. Each run of 2^run_shift indexes is
// contiguous, and the runs start `step` values apart.
struct PackedAxis {
  std::int64_t step = 0;
  int run_shift = 0;
  bool evens_first = false;  // AWQ stores each run of 8 in the order 0 2 4 6 1 3 5 7.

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
  int plus = 0;  // This is added to each integer, modulo the codes' range.
};

struct PackedLayer {
  int outputs = 0;
  int inputs = 0;
  IntegerFormat format;
  PackedGrid codes;
  PackedGrid zeros;  // Not read if the format is symmetric.
  PackedGrid scales;
};

// `order` lists the inputs group by group. It is empty if they are in that order already.
HostTensor packed_matrix(const PackedLayer& layer, std::vector<std::int32_t> order);

// Folds the input order (act-order) of `down` into the output order of `ups`, so that no step has
// to permute activations. It does nothing unless `down` has an order, and each of `ups` is a whole
// packed matrix with an output for every input of `down`.
void fold_input_order(std::span<HostTensor> ups, HostTensor& down);

inline constexpr int kIntegerRun = 32;  // Every group's size is a multiple of this.

}  // namespace oriel
