#include "weights/readers/packed_integers.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "config/error.h"
#include "weights/dtype.h"
#include "weights/integer_rows.h"

namespace oriel {
namespace {

constexpr std::int32_t kPadding = -1;

std::uint8_t integer_at(const PackedGrid& grid, std::int64_t index, int mask) {
  const std::int64_t bit = index * grid.bits;
  const int value = std::to_integer<int>(grid.bytes[bit >> 3]) >> (bit & 7);
  return static_cast<std::uint8_t>((value + grid.plus) & mask);
}

// A selection of a layer's outputs and inputs.
struct PackedIntegers final : StoredIntegers {
  PackedLayer layer;
  std::vector<std::int32_t> outputs;  // Each row's output in the layer, or empty if unpermuted.
  std::vector<std::int32_t> groups;   // The layer's group for each of this selection's groups.
  // Each code's input in the layer, or kPadding. If empty, the inputs count up from `first_column`.
  std::vector<std::int32_t> columns;
  int first_column = 0;
  std::vector<std::int32_t> own_order;

  [[nodiscard]] std::int32_t column(int code) const {
    return columns.empty() ? first_column + code : columns[code];
  }
  [[nodiscard]] std::span<const std::int32_t> order() const override { return own_order; }

  void read(int first_output, IntegerRows& out) const override {
    expect(out.groups == std::ssize(groups), "packed rows are read whole");
    const int mask = (1 << layer.format.bits) - 1;
    std::vector<std::int64_t> starts(out.rows);
    for (int row = 0; row < out.rows; ++row) {
      const int output = outputs.empty() ? first_output + row : outputs[first_output + row];
      starts[row] = layer.codes.by_output(output);
      for (int i = 0; i < out.groups; ++i) {
        const auto index = [&](const PackedGrid& grid) {
          return grid.by_output(output) + grid.by_input(groups[i]);
        };
        out.scales[row * out.groups + i] =
            read_float(&layer.scales.bytes[index(layer.scales) * layer.scales.bits / 8],
                       layer.format.scale_type);
        out.zeros[row * out.groups + i] = layer.format.symmetric
                                              ? (mask + 1) / 2
                                              : integer_at(layer.zeros, index(layer.zeros), mask);
      }
    }
    // Codes are read a run of inputs at a time for all the rows, because in most formats
    // neighbouring outputs share a cache line.
    const PackedGrid codes = layer.codes;
    for (int first = 0; first < out.inputs; first += kIntegerRun) {
      const int size = std::min(kIntegerRun, out.inputs - first);
      std::int64_t offsets[kIntegerRun];
      int count = 0;
      for (; count < size && column(first + count) != kPadding; ++count) {
        offsets[count] = codes.by_input(column(first + count));
      }
      for (int row = 0; row < out.rows; ++row) {
        std::uint8_t* const to = &out.codes[static_cast<std::size_t>(row) * out.inputs + first];
        const std::int64_t start = starts[row];
        for (int i = 0; i < count; ++i) to[i] = integer_at(codes, start + offsets[i], mask);
        // Where there is padding, each run is a group.
        if (count < size) {
          std::fill(to + count, to + size, out.zeros[row * out.groups + first / kIntegerRun]);
        }
      }
    }
  }

  // Releases bytes in proportion to the outputs, though the layout may keep these outputs
  // elsewhere. That is safe, since a dropped page stays readable.
  void release(int first_output, int count, const Consumed& consumed) const override {
    const std::size_t each = layer.codes.bytes.size() / layer.outputs;
    consumed(layer.codes.bytes.subspan(first_output * each, count * each));
    if (first_output + count < layer.outputs) return;
    for (const PackedGrid& grid : {layer.codes, layer.zeros, layer.scales})
      drop_mapped_pages(grid.bytes);
  }

  // A cut through reordered inputs, or inside a run of kIntegerRun, gives a matrix with an order of
  // its own, whose groups are padded.
  [[nodiscard]] HostTensor slice_cols(HostTensor matrix, int first, int count) const override;
};

const PackedIntegers& packed_in(const HostTensor& matrix) {
  return static_cast<const PackedIntegers&>(*matrix.stored);
}

// Keeps the codes of inputs [first, first + count), in groups of one run.
void pick_inputs(const PackedIntegers& whole, const HostTensor& matrix, int first, int count,
                 PackedIntegers& part) {
  for (int code = 0; code < matrix.cols; ++code) {
    const int input = (whole.own_order.empty() ? code : whole.own_order[code]) - first;
    if (input < 0 || input >= count) continue;
    const std::int32_t group = whole.groups[code / matrix.type.integers.group];
    if (part.groups.empty() || group != part.groups.back() ||
        part.columns.size() % kIntegerRun == 0) {
      part.columns.resize(part.groups.size() * kIntegerRun, kPadding);
      part.own_order.resize(part.columns.size(), 0);
      part.groups.push_back(group);
    }
    part.columns.push_back(whole.column(code));
    part.own_order.push_back(input);
  }
}

HostTensor PackedIntegers::slice_cols(HostTensor matrix, int first, int count) const {
  const PackedIntegers& whole = *this;
  auto part = std::make_shared<PackedIntegers>();
  part->layer = whole.layer;
  part->outputs = whole.outputs;
  const int group = matrix.type.integers.group;
  if (group > 0 && (!whole.own_order.empty() || first % kIntegerRun != 0)) {
    pick_inputs(whole, matrix, first, count, *part);
    matrix.type.integers.group = kIntegerRun;
  } else {
    // A cut inside a group makes the groups smaller, and repeats their scales.
    const int smaller = group > 0 ? std::gcd(group, first) : 0;
    matrix.type.integers.group = smaller;
    for (int i = 0; i < matrix.type.integers.groups(count); ++i) {
      part->groups.push_back(whole.groups[group > 0 ? (first + i * smaller) / group : 0]);
    }
    part->first_column = whole.first_column + first;
    if (!whole.columns.empty()) {
      part->columns.assign(whole.columns.begin() + first, whole.columns.begin() + first + count);
    }
  }
  matrix.gap = matrix.stride() - count;
  matrix.cols = count;
  matrix.stored = std::move(part);
  return matrix;
}

}  // namespace

HostTensor packed_matrix(const PackedLayer& layer, std::vector<std::int32_t> order) {
  auto packed = std::make_shared<PackedIntegers>();
  packed->layer = layer;
  packed->groups.resize(layer.format.groups(layer.inputs));
  std::iota(packed->groups.begin(), packed->groups.end(), 0);
  packed->columns = order;
  packed->own_order = std::move(order);
  return {.type = layer.format,
          .rows = layer.outputs,
          .cols = layer.inputs,
          .stored = std::move(packed)};
}

void fold_input_order(std::span<HostTensor> ups, HostTensor& down) {
  const auto makes_all = [&](const HostTensor& up) { return up.stored && up.rows == down.cols; };
  if (input_order(down).empty() || !std::ranges::all_of(ups, makes_all)) return;
  for (HostTensor& up : ups) {
    auto sorted = std::make_shared<PackedIntegers>(packed_in(up));
    sorted->outputs = packed_in(down).own_order;
    up.stored = std::move(sorted);
  }
  auto in_order = std::make_shared<PackedIntegers>(packed_in(down));
  in_order->own_order = {};
  down.stored = std::move(in_order);
}

}  // namespace oriel
