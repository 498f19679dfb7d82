// The kernels of recurrent layers. A layer takes three: the convolution writes fp32 rows of scratch
// memory, the scan replaces their values with its results, and the last gates and norms those.
#pragma once

#include "attention/recurrence.h"
#include "attention/state_step.h"
#include "compute/cuda/runtime/stream.h"

namespace oriel::cuda {

inline constexpr int kStateSizeUnit = 4;  // Keys and values move in pieces of 16 bytes.
inline constexpr int kLargestKeySize = 128;

// Only a chunk's first task may read the convolution's state, since it also overwrites it.
inline constexpr int kConvolvedTokens = 8;
inline constexpr int kWidestConvolution = kConvolvedTokens + 1;

struct ConvolutionTask {
  int chunk;
  int first_token;  // Of up to kConvolvedTokens.
};

// A row of scratch memory is the channels, and then for each head its decay, the strength of what
// it writes, and padding.
constexpr int scratch_cols(const RecurrentShape& shape) {
  return shape.conv_channels() + kStateSizeUnit * shape.heads;
}

struct RecurrenceArguments {
  RecurrentShape shape;
  RecurrentLayer layer;
  StatePages pages;
  std::uint32_t first_float;
  DeviceSpan<const StateChunk> chunks;
  const StateSave* saves;
  DeviceSpan<const ConvolutionTask> tasks;
  bool is_padded;  // Row i is then chunk i, and gets zeros if that has no tokens.
  Tensor in;
  Tensor scratch;
  Tensor out;
};

void advance_states(const Stream& stream, const RecurrenceArguments& arguments);

void copy_state(const Stream& stream, const StatePages& pages, PageId from, PageId to);

}  // namespace oriel::cuda
