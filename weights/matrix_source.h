// Measures a matrix that is being loaded, and hands its source back as it is read. Every device and
// every format loads through these.
#pragma once

#include <algorithm>
#include <vector>

#include "weights/host_tensor.h"

namespace oriel {

// A weight matrix as a checkpoint holds it: one or more tensors whose outputs are stacked, so that
// Q, K and V (or gate and up) become one matmul.
struct MatrixSource {
  std::span<const HostTensor> parts;  // Each is [outputs, inputs], or the reverse if `transposed`.
  bool transposed = false;
  std::span<const float> bias;  // Empty, or one value an output.

  Consumed consumed;  // It may be empty.

  // Empty, or how large each input tends to be. It is only a hint, for quantising.
  std::span<const float> input_sizes = {};
};

// Both throw Error for a size that no device takes.
int inputs_of(const MatrixSource& source);
int outputs_of(const MatrixSource& source);

// Here and below, `part` is one of source.parts.
int outputs_of(const MatrixSource& source, const HostTensor& part);

// Writes the weights of one of the part's outputs, by input. A part in kQuantizedWeights gives
// the floats that it is made from.
void decode_output(const MatrixSource& source, const HostTensor& part, int output,
                   std::span<float> out);

// Cuts a source into runs of neighbouring parts, within which `alike` holds of each and the first.
std::vector<MatrixSource> split_source(MatrixSource source,
                                       bool (*alike)(const HostTensor&, const HostTensor&));

// Tells source.consumed, if it is set, that the part's outputs [first, first + count) have been
// read for the last time. A part's outputs are released in order, each once.
void release_outputs(const MatrixSource& source, const HostTensor& part, int first, int count);

// The same for outputs that count through all the parts. The range may reach past the last.
void release_outputs(const MatrixSource& source, int first, int count);

// Calls body(part, own, count, output) for each part that has some of the outputs [first, end).
// They are `count` from the part's number `own`, which is the matrix's number `output`.
template <typename Body>
void for_each_part(const MatrixSource& source, int first, int end, const Body& body) {
  int start = 0;
  for (const HostTensor& part : source.parts) {
    const int size = outputs_of(source, part);
    const int own = std::max(first - start, 0);
    const int count = std::min(end - start, size) - own;
    if (count > 0) body(part, own, count, start + own);
    start += size;
  }
}

}  // namespace oriel
