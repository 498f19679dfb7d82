// What the configs of AWQ, GPTQ and compressed-tensors say of a checkpoint's integers.
#pragma once

#include "weights/readers/quantization.h"

namespace oriel {

// As WeightReader::accepts.
bool accepts_integers(const QuantizationScheme& scheme, Quantization& result);

}  // namespace oriel
