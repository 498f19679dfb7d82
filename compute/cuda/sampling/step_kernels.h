// The kernels that put a step's inputs in place.
#pragma once

#include <cstddef>
#include <cstdint>

#include "compute/cuda/runtime/stream.h"
#include "compute/device.h"

namespace oriel::cuda {

inline constexpr int kUploadWord = 4;
inline constexpr int kUploadVector = 16;

struct UploadPiece {
  std::byte* to;  // This and `bytes` are multiples of kUploadWord.
  int offset;     // The offset in the bundle, which is a multiple of kUploadVector.
  int bytes;
};

void deal_out(const Stream& stream, const std::byte* bundle, DeviceSpan<const UploadPiece> pieces);

// This implements WorkQueue::take_awaited.
void take_tokens(const Stream& stream, const ScoredToken* results, DeviceSpan<std::int32_t> tokens);

}  // namespace oriel::cuda
