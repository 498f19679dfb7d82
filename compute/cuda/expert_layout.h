// How one expert lies in memory, on the card and in pinned memory alike: its two matrices, each cut
// into panels of 32 outputs, and their biases in fp32. A panel is a row of tiles of 32 inputs, and
// expert_tiles.cuh says what a tile holds. Padding is zero. Gates and ups alternate.
#pragma once

#include <cstddef>

#include "compute/experts.h"

namespace oriel::cuda {

inline constexpr int kPanelOutputs = 32;
inline constexpr int kTileInputs = kMxfp4Run;

constexpr int expert_tile_bytes(bool mxfp4) {
  constexpr int kWeights = kPanelOutputs * kTileInputs;
  return mxfp4 ? kWeights / 2 + kPanelOutputs : kWeights * 2;
}

struct PackedMatrix {
  bool mxfp4 = false;
  int outputs = 0;
  int inputs = 0;
  int panels = 0;
  int tiles = 0;             // In a panel. Always even.
  std::size_t tiles_at = 0;  // Bytes from the start of the expert.
  std::size_t bias_at = 0;
};

struct ExpertLayout {
  // Throws Error for a shape that there is no kernel for.
  explicit ExpertLayout(const ExpertsShape& shape);

  PackedMatrix gate_up;
  PackedMatrix down;
  std::size_t bytes = 0;
};

// Hands out offsets into one allocation, each aligned as an allocation is.
class Offsets {
 public:
  std::size_t take(std::size_t bytes) {
    constexpr std::size_t kAlignment = 256;
    const std::size_t offset = end_;
    end_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return offset;
  }
  [[nodiscard]] std::size_t end() const { return end_; }

 private:
  std::size_t end_ = 0;
};

}  // namespace oriel::cuda
