// How a weight matrix lies on the GPU, in a dense layer or in an expert.
//
// Kernels take it a panel at a time. Panel s has 16 outputs: the 8 from 8 * s, and the 8 that are
// half() further on. So where gates come before ups, a lane gets a gate and its up. A tile is 64
// inputs of a panel. Padding is zero.
//
//   kPlain:  row-major in the activation type, which cuBLAS and embedding can read too.
//   Floats:  [panel][tile], each tile being codes and then scales. weight_tiles.cuh has the
//   details. Integers: [panel][tile] of codes, and then [panel][group] of scales and zeros.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "compute/tensor.h"
#include "weights/host_tensor.h"

namespace oriel::cuda {

// The kinds of tile that there are kernels for. formats.cpp says which a weight format gets.
enum class TileFormat { kPlain, kFp8, kMxfp4, kInt8, kInt4 };

constexpr bool is_integer(TileFormat format) {
  return format == TileFormat::kInt8 || format == TileFormat::kInt4;
}

inline constexpr int kPanelSide = 8;
inline constexpr int kTileInputs = kScaleRun;
// Memory moves in chunks.
inline constexpr int kChunkBytes = 16;
inline constexpr int kChunkInputs = 8;  // In a 16-bit type.
inline constexpr int kTileRowBytes = 2 * kTileInputs;
inline constexpr int kHalfInputs = kTileInputs / 2;
// An f16 scale for each of a panel's outputs, and then a byte for each one's zero.
inline constexpr int kGroupBytes = 2 * kPanelSide * 3;

// A group on the GPU is 2^this halves of a tile. Any other size is kept as several such groups.
constexpr int group_shift_for(IntegerFormat integers) {
  constexpr int kWholeRow = 24;
  if (integers.group == 0) return kWholeRow;
  return std::countr_zero(static_cast<unsigned>(integers.group / kHalfInputs));
}

constexpr int code_bytes(TileFormat format) {
  using enum TileFormat;
  const int bits = format == kPlain ? 16 : format == kFp8 || format == kInt8 ? 8 : 4;
  return 2 * kPanelSide * kTileInputs * bits / 8;
}

// In shared memory, where each half of an integer tile has a copy of its group.
constexpr int tile_bytes(TileFormat format) {
  if (is_integer(format)) return code_bytes(format) + 2 * kGroupBytes;
  return code_bytes(format) + (format == TileFormat::kPlain ? 0 : 2 * kChunkBytes);
}

constexpr int whole_chunks(int inputs) {
  return (inputs + kChunkInputs - 1) / kChunkInputs * kChunkInputs;
}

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

struct WeightLayout {
  TileFormat format = TileFormat::kPlain;
  int outputs = 0;
  int inputs = 0;
  bool has_bias = false;
  int group_shift = 0;
  // Bytes from the start of the matrix's, or its expert's, memory.
  std::size_t weights_at = 0;
  std::size_t bias_at = 0;    // fp32, by output.
  std::size_t scales_at = 0;  // The same, if has_scales(): a factor on the output's sum.

  [[nodiscard]] constexpr int half() const { return (outputs + 1) / 2; }
  [[nodiscard]] constexpr int panels() const { return (half() + kPanelSide - 1) / kPanelSide; }
  [[nodiscard]] constexpr int tiles() const { return (inputs + kTileInputs - 1) / kTileInputs; }
  // Of kPlain's rows, in elements.
  [[nodiscard]] constexpr int stride() const { return whole_chunks(inputs); }
  [[nodiscard]] constexpr bool has_scales() const {
    return format == TileFormat::kFp8 || is_integer(format);
  }

  // Of packed formats. Offsets count from `weights_at`.
  [[nodiscard]] constexpr int groups() const { return ((2 * tiles() - 1) >> group_shift) + 1; }
  [[nodiscard]] constexpr std::int64_t tile_offset(int panel, int tile) const {
    return (std::int64_t{panel} * tiles() + tile) *
           (is_integer(format) ? code_bytes(format) : tile_bytes(format));
  }
  [[nodiscard]] constexpr std::int64_t group_offset(int panel, int group) const {
    return tile_offset(panels(), 0) + (std::int64_t{panel} * groups() + group) * kGroupBytes;
  }

  [[nodiscard]] std::size_t weight_bytes() const {
    if (is_integer(format)) return group_offset(panels(), 0);
    if (format != TileFormat::kPlain) return tile_offset(panels(), 0);
    return sizeof(std::uint16_t) * (half() + panels() * kPanelSide) * stride();
  }
};

}  // namespace oriel::cuda
