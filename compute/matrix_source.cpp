#include "compute/matrix_source.h"

#include <string>

#include "compute/integer_rows.h"
#include "config/error.h"

namespace oriel {
namespace {

constexpr std::int64_t kMaxDimension = 1 << 24;

int checked_dimension(std::int64_t size) {
  if (size < 1 || size > kMaxDimension) {
    throw Error("a weight matrix has a dimension of " + std::to_string(size) +
                "; it must be from 1 to " + std::to_string(kMaxDimension));
  }
  return static_cast<int>(size);
}

}  // namespace

int inputs_of(const MatrixSource& source) {
  expect(!source.parts.empty(), "a matrix has a part");
  const auto inputs_in = [&](const HostTensor& part) {
    return source.transposed ? part.rows : part.cols;
  };
  const std::int64_t inputs = inputs_in(source.parts.front());
  for (const HostTensor& part : source.parts) {
    expect(inputs_in(part) == inputs, "a matrix's parts have equal inputs");
  }
  return checked_dimension(inputs);
}

int outputs_of(const MatrixSource& source) {
  std::int64_t outputs = 0;
  for (const HostTensor& part : source.parts) outputs += source.transposed ? part.cols : part.rows;
  return checked_dimension(outputs);
}

int outputs_of(const MatrixSource& source, const HostTensor& part) {
  return static_cast<int>(source.transposed ? part.cols : part.rows);
}

void release_outputs(const MatrixSource& source, const HostTensor& part, int first, int count) {
  if (!source.consumed) return;
  if (part.stored) {
    part.stored->release(part.scales.first_row + first, count, source.consumed);
    return;
  }
  const auto rows = [&](std::int64_t from, std::int64_t number) -> std::span<const std::byte> {
    const std::size_t element = size_of(part.type);
    return {part.data + from * part.stride() * element,
            (number * part.stride() - part.gap) * element};
  };
  if (!source.transposed) {
    source.consumed(rows(first, count));
  } else if (first + count == part.cols) {
    source.consumed(rows(0, part.rows));
  }
}

void release_outputs(const MatrixSource& source, int first, int count) {
  for_each_part(source, first, first + count,
                [&](const HostTensor& part, int own, int own_count, int /*output*/) {
                  release_outputs(source, part, own, own_count);
                });
}

}  // namespace oriel
