#include "compute/integer_rows.h"

#include "compute/quantizer.h"

namespace oriel {

void IntegerRows::resize(int row_count, int input_count, IntegerFormat format) {
  rows = row_count;
  inputs = input_count;
  groups = format.groups(inputs);
  codes.resize(static_cast<std::size_t>(rows) * inputs);
  scales.resize(static_cast<std::size_t>(rows) * groups);
  zeros.resize(scales.size());
}

std::vector<float> activation_sizes(const Matrix& up, bool interleaved) {
  const auto* const sized = dynamic_cast<const SizedOutputs*>(&up);
  if (sized == nullptr) return {};
  const std::vector<float> outputs = sized->output_sizes();
  std::vector<float> sizes(outputs.size() / 2);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] =
        interleaved ? outputs[2 * i] * outputs[2 * i + 1] : outputs[i] * outputs[sizes.size() + i];
  }
  return sizes;
}

void read_integers(const MatrixSource& source, const HostTensor& part, int first, int count,
                   IntegerRows& out) {
  out.resize(count, codes_in_row(source, part), part.integers);
  if (part.stored) {
    part.stored->read(part.scales.first_row + first, part.scales.first_col, out);
  } else {
    quantize(source, part, first, out);
  }
}

std::span<const std::int32_t> input_order(const HostTensor& part) {
  return part.stored ? part.stored->order() : std::span<const std::int32_t>{};
}

int codes_in_row(const MatrixSource& source, const HostTensor& part) {
  if (const auto order = input_order(part); !order.empty()) return static_cast<int>(order.size());
  return static_cast<int>(source.transposed ? part.rows : part.cols);
}

}  // namespace oriel
