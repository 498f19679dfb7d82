// Reads the integer settings from the configs of AWQ, GPTQ and compressed-tensors.
#pragma once

#include "weights/readers/quantization.h"

namespace oriel {

// This is the integer reader's WeightReader::accepts.
bool accepts_integers(const QuantizationScheme& scheme, Quantization& result);

}  // namespace oriel
