#include <algorithm>

#include "compute/cuda/launch.cuh"
#include "compute/cuda/runtime/copy_kernel.h"

namespace oriel::cuda {
namespace {

// A few blocks saturate the bus, and leave the rest of the GPU to the steps.
constexpr int kCopyBlocks = 16;
constexpr int kCopyThreads = 256;

// The list is passed as a kernel argument, which may be up to 4 KiB, so it needs no upload.
struct CopyList {
  static constexpr int kLongest = 160;
  ByteCopy copies[kLongest];
};

// Each block takes one copy at a time, and each thread moves 16 bytes at a time.
__global__ void copy_list_kernel(CopyList list, int count, int blocks) {
  for (int c = block_index(); c < count; c += blocks) {
    uint4* const __restrict__ to = reinterpret_cast<uint4*>(list.copies[c].to);
    const uint4* const __restrict__ from = reinterpret_cast<const uint4*>(list.copies[c].from);
    const int units = static_cast<int>(list.copies[c].bytes / sizeof(uint4));
#pragma unroll 4
    for (int i = thread_index(); i < units; i += block_threads()) to[i] = from[i];
  }
}

}  // namespace

bool suits_copy_kernel(const ByteCopy& copy) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(copy.to) |
                              reinterpret_cast<std::uintptr_t>(copy.from) | copy.bytes;
  return bits % sizeof(uint4) == 0;
}

void copy_by_kernel(const Stream& stream, std::span<const ByteCopy> copies) {
  while (!copies.empty()) {
    const int count = static_cast<int>(std::min<std::size_t>(copies.size(), CopyList::kLongest));
    CopyList list{};
    std::copy_n(copies.begin(), count, list.copies);
    const int blocks = std::min(count, kCopyBlocks);
    launch("copy blocks", copy_list_kernel, {blocks, kCopyThreads}, stream, list, count, blocks);
    copies = copies.subspan(count);
  }
}

}  // namespace oriel::cuda
