// What the API needs to know of the model that it serves.
#pragma once

#include <string>

#include "config/generation_defaults.h"
#include "step/types.h"

namespace oriel {

struct ServedModel {
  std::string name;
  int vocab_size = 0;        // The model's, which may be padded past the tokenizer's.
  Position max_seq_len = 0;  // Prompt and output together.
  GenerationDefaults defaults;
};

}  // namespace oriel
