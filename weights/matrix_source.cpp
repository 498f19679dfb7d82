#include "weights/matrix_source.h"

#include <string>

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

void decode_output(const MatrixSource& source, const HostTensor& part, int output,
                   std::span<float> out) {
  if (!source.transposed) return part.type.format->decode(part, output, out);
  std::ranges::copy(floats_of(cols_of(part, output, 1)), out.begin());
}

std::vector<MatrixSource> split_source(MatrixSource source,
                                       bool (*alike)(const HostTensor&, const HostTensor&)) {
  expect(source.bias.empty() || std::ssize(source.bias) == outputs_of(source),
         "a bias has one value an output");
  std::vector<MatrixSource> runs;
  while (!source.parts.empty()) {
    const auto joins = [&](const HostTensor& part) { return alike(source.parts.front(), part); };
    MatrixSource& run = runs.emplace_back(source);
    run.parts = {source.parts.begin(), std::ranges::find_if_not(source.parts, joins)};
    run.bias = source.bias.first(source.bias.empty() ? 0 : outputs_of(run));
    run.gated = source.gated = source.gated && run.parts.size() == source.parts.size();
    source.parts = source.parts.subspan(run.parts.size());
    source.bias = source.bias.subspan(run.bias.size());
  }
  return runs;
}

void release_outputs(const MatrixSource& source, const HostTensor& part, int first, int count) {
  if (!source.consumed) return;
  if (!source.transposed) {
    part.type.format->release(part, first, count, source.consumed);
  } else if (first + count == part.cols) {
    source.consumed(bytes_of(part));
  }
}

void release_outputs(const MatrixSource& source, int first, int count) {
  for_each_part(source, first, first + count,
                [&](const HostTensor& part, int own, int own_count, int /*output*/) {
                  release_outputs(source, part, own, own_count);
                });
}

}  // namespace oriel
