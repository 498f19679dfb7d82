// Reads the weights that gated delta nets and Mamba-2 layers name and store in the same way.
#pragma once

#include <string>

#include "models/families/decoder.h"
#include "models/layers/recurrent.h"

namespace oriel {

// Where a config keeps each of a RecurrentShape's sizes.
struct RecurrentKeys {
  const char* heads;
  const char* key_heads;
  const char* key_size;
  const char* conv_width;
};

// Reads everything but the input projection and the norm, which differ between the kinds. `bias`
// says whether the output projection has one.
RecurrentMixer read_recurrent(const DecoderReader& reader, const std::string& at,
                              RecurrenceKind kind, const RecurrentKeys& keys, int value_size,
                              bool bias);

}  // namespace oriel
