// Turns a checkpoint's floating-point weights into integers, with no calibration data. Each group
// of weights tries a few scales and keeps the one with the least error. The integers are the same
// on any machine and for any number of threads.
#pragma once

#include "weights/integer_rows.h"
#include "weights/quantizer/basis.h"

namespace oriel {

// Quantises one of source.parts from output `first` on, into `out`, which the caller has resized.
// The scales are bf16 values. Each input's error is weighted by its input_sizes, squared.
void quantize(const MatrixSource& source, const HostTensor& part, int first, IntegerRows& out);

// The format that quantize_rotated produces. Only the CPU has kernels for it. A scale is one byte.
constexpr IntegerFormat rotated_format(int bits) { return {bits, kRotatedRun, true, DType::kF8}; }

// Works as quantize does, but first moves the weights into `basis`, and produces a rotated_format.
// Each scale is a whole number from -127 to 127, which the row's value in `row_scales` multiplies.
void quantize_rotated(const MatrixSource& source, const HostTensor& part, int first,
                      const Basis& basis, IntegerRows& out, float* row_scales);

}  // namespace oriel
