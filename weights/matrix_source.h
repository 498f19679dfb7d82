// Describes a matrix that is being loaded, and releases the checkpoint's pages as they are read.
// Every device and every format loads through these functions.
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
  std::span<const float> bias;  // It is empty, or has one value for each output.

  Consumed consumed;  // It may be empty.

  // The typical magnitude of each input, as a hint for the quantiser. It may be empty.
  std::span<const float> input_sizes = {};
  // Whether its outputs are gates and then as many ups, as a hint for placing it in memory.
  bool gated = false;
};

// Both throw Error for a size that no device takes.
int inputs_of(const MatrixSource& source);
int outputs_of(const MatrixSource& source);

// Here and below, `part` is one of source.parts.
int outputs_of(const MatrixSource& source, const HostTensor& part);

// Decodes one of the part's outputs into `out`, which is indexed by input. A part in
// kQuantizedWeights gives its original floats.
void decode_output(const MatrixSource& source, const HostTensor& part, int output,
                   std::span<float> out);

// Splits a source into runs of consecutive parts. A part joins a run if alike(its first, the part).
std::vector<MatrixSource> split_source(MatrixSource source,
                                       bool (*alike)(const HostTensor&, const HostTensor&));

// Tells source.consumed, if it is set, that the part's outputs [first, first + count) have been
// read for the last time. A part's outputs are released in order, each once.
void release_outputs(const MatrixSource& source, const HostTensor& part, int first, int count);

// This overload numbers the outputs across all the parts. The range may reach past the last output.
void release_outputs(const MatrixSource& source, int first, int count);

// Calls body(part, own, count, output) for each part that overlaps the outputs [first, end). The
// overlap has `count` outputs, and starts at index `own` in the part and `output` in the matrix.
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
