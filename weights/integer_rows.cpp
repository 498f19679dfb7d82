#include "weights/integer_rows.h"

#include "config/error.h"
#include "weights/quantizer/quantizer.h"

namespace oriel {

void IntegerRows::resize(int row_count, int input_count, IntegerFormat format) {
  rows = row_count;
  inputs = input_count;
  groups = format.groups(inputs);
  codes.resize(static_cast<std::size_t>(rows) * inputs);
  scales.resize(static_cast<std::size_t>(rows) * groups);
  zeros.resize(scales.size());
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides change their copy.
HostTensor StoredIntegers::slice_cols(HostTensor /*tensor*/, int /*first*/, int /*count*/) const {
  throw BrokenInvariant("these integers cannot be cut between inputs");
}

void read_integers(const MatrixSource& source, const HostTensor& part, int first, int count,
                   IntegerRows& out) {
  out.resize(count, codes_in_row(source, part), part.type.integers);
  if (part.type.is(kIntegerWeights)) {
    part.stored->read(part.scales.first_row + first, out);
  } else {
    quantize(source, part, first, out);
  }
}

void decode_integers(const MatrixSource& source, const HostTensor& part, int output,
                     std::span<float> out) {
  IntegerRows row;
  read_integers(source, part, output, 1, row);
  const std::span<const std::int32_t> order = input_order(part);
  const int group_size = part.type.integers.group;
  std::ranges::fill(out, 0);
  for (int i = 0; i < row.inputs; ++i) {
    const int group = group_size > 0 ? i / group_size : 0;
    out[order.empty() ? i : order[i]] +=
        row.scales[group] * static_cast<float>(row.codes[i] - row.zeros[group]);
  }
}

std::span<const std::int32_t> input_order(const HostTensor& part) {
  return part.stored ? part.stored->order() : std::span<const std::int32_t>{};
}

bool same_integers(const HostTensor& a, const HostTensor& b) {
  return a.type.integers == b.type.integers && std::ranges::equal(input_order(a), input_order(b));
}

int codes_in_row(const MatrixSource& source, const HostTensor& part) {
  if (const auto order = input_order(part); !order.empty()) return static_cast<int>(order.size());
  return static_cast<int>(source.transposed ? part.rows : part.cols);
}

}  // namespace oriel
