#include "compute/cuda/card_matrix.h"

#include <algorithm>

#include "compute/cuda/card.h"
#include "compute/cuda/row_kernels.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

// A tensor travels in pieces of whole rows, so that neither side holds a second copy of it.
constexpr std::size_t kPieceBytes = 16 << 20;

int count_inputs(const MatrixSource& source) {
  expect(!source.parts.empty(), "a matrix has a tensor");
  return static_cast<int>(source.transposed ? source.parts[0].rows : source.parts[0].cols);
}

int count_outputs(const MatrixSource& source) {
  std::int64_t outputs = 0;
  for (const HostTensor& part : source.parts) {
    expect((source.transposed ? part.rows : part.cols) == count_inputs(source),
           "stacked tensors have the same inputs");
    outputs += source.transposed ? part.cols : part.rows;
  }
  return static_cast<int>(outputs);
}

Tensor slice_cols(Tensor tensor, int first, int count) {
  tensor.data = static_cast<std::byte*>(tensor.data) + first * size_of(tensor.type);
  tensor.cols = count;
  return tensor;
}

void load_part(Stream& stream, const MatrixSource& source, const HostTensor& part, Tensor to) {
  const int rows = static_cast<int>(part.rows);
  const int cols = static_cast<int>(part.cols);
  const std::size_t row_bytes = cols * size_of(part.type);
  const int piece_rows = std::min(rows, static_cast<int>(kPieceBytes / row_bytes) + 1);
  const bool as_is = part.type == to.type && !source.transposed;
  const Buffer unconverted = allocate_on_card(as_is ? 0 : piece_rows * row_bytes);
  for (int first = 0; first < rows; first += piece_rows) {
    const int count = std::min(piece_rows, rows - first);
    const std::span bytes(part.data + first * row_bytes, count * row_bytes);
    const Tensor place =
        source.transposed ? slice_cols(to, first, count) : to.slice_rows(first, count);
    stream.upload(bytes, as_is ? place.data : unconverted.data());
    if (source.consumed) source.consumed(bytes);
    if (as_is) continue;
    convert(stream, {unconverted.data(), part.type, count, cols, cols}, source.transposed, place);
  }
  if (!as_is) stream.wait();  // Before `unconverted` is freed.
}

}  // namespace

CardMatrix::CardMatrix(Stream& stream, const MatrixSource& source, DType type)
    : Matrix(count_outputs(source), count_inputs(source)),
      type_(type),
      weights_(allocate_on_card(size_of(type) * outputs() * inputs())),
      bias_(allocate_on_card(source.bias.size_bytes())) {
  expect(source.bias.empty() || std::ssize(source.bias) == outputs(), "each output has a bias");
  stream.upload(std::as_bytes(source.bias), bias_.data());
  int first = 0;
  for (const HostTensor& part : source.parts) {
    const int count = static_cast<int>(source.transposed ? part.cols : part.rows);
    load_part(stream, source, part, weights().slice_rows(first, count));
    first += count;
  }
}

}  // namespace oriel::cuda
