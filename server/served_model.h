// What the API needs to know of the model that it serves.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "config/generation_defaults.h"
#include "step/types.h"

namespace oriel {

struct ServedCache {
  std::int64_t block_bytes = 0;
  // Reads a size as --kv-cache-size does. Throws Error, which says what the size "must be", if the
  // pool can never have it.
  std::function<int(std::string_view size)> blocks_in;
};

struct ServedModel {
  std::string name;
  int vocab_size = 0;        // The model's, which may be padded past the tokenizer's.
  Position max_seq_len = 0;  // Prompt and output together.
  GenerationDefaults defaults;
  ServedCache cache;
  std::string source;  // The folder or the hub id.
  int ranks = 1;
  std::string fingerprint;
  std::size_t spare_memory = SIZE_MAX;  // What the model and the pool leave of the host's.
};

}  // namespace oriel
