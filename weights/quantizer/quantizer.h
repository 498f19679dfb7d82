// Turns a checkpoint's floating-point weights into integers, with no calibration data. Each group
// of weights tries a few scales and keeps the one with the least error. The integers are the same
// on any machine and for any number of threads.
#pragma once

#include "weights/integer_rows.h"
#include "weights/quantizer/basis.h"

namespace oriel {

// Fills `out`, which has been sized, from output `first` of one of source.parts. The scales are
// bf16 values. An input's error counts by the square of its source.input_sizes.
void quantize(const MatrixSource& source, const HostTensor& part, int first, IntegerRows& out);

// What quantize_rotated makes. Only the CPU has kernels for it. A scale takes one byte.
constexpr IntegerFormat rotated_format(int bits) { return {bits, kRotatedRun, true, DType::kF8}; }

// As quantize, in a basis, for a rotated_format. Each scale is a whole number from -127 to 127,
// which the row's value in `row_scales` multiplies.
void quantize_rotated(const MatrixSource& source, const HostTensor& part, int first,
                      const Basis& basis, IntegerRows& out, float* row_scales);

}  // namespace oriel
