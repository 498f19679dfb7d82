// A tile of an expert's weights, 32 outputs by 32 inputs, kept in the order in which mma wants it.
//
// Weights are mma's A and rows of activations are its B, so that eight rows fill an instruction. A
// tile is four fragments: fragment f covers the 16 outputs from 16 * (f % 2), and half f / 2 of the
// inputs. A sum may take its inputs in any order, so the halves are chosen to give each lane eight
// neighbouring inputs, which it reads from a row in one access.
//
//   16-bit: [fragment][lane][register], as mma takes them.
//   MXFP4:  [lane][fragment] words, in which nibble i of each 16-bit half goes to register i. Then
//           [lane / 4] words of scales, byte j being that of output lane / 4 + 8 * j.
#pragma once

#include "compute/cuda/expert_layout.h"
#include "compute/cuda/launch.cuh"
#include "compute/cuda/ptx.cuh"

namespace oriel::cuda {

inline constexpr int kTileFragments = 4;
inline constexpr int kLaneBytes = 16;
inline constexpr int kLaneInputs = 8;
inline constexpr int kWarpBytes = kWarpSize * kLaneBytes;

// Where in the tile a register's two weights belong. The second is at the next input.
struct TilePlace {
  int output;
  int input;
};

__device__ __forceinline__ TilePlace place_in_tile(int fragment, int lane, int reg) {
  return {fragment % 2 * 16 + reg % 2 * 8 + lane / 4,
          lane % 4 * kLaneInputs + fragment / 2 * 4 + reg / 2 * 2};
}

// A lane's share of a tile, as it is stored.
template <bool kMxfp4>
struct StoredTile {
  uint4 words[kMxfp4 ? 1 : kTileFragments];
  std::uint32_t scales;
};

template <bool kShared, typename Vector>
__device__ __forceinline__ Vector load_from(const std::byte* from) {
  if constexpr (kShared) {
    return *reinterpret_cast<const Vector*>(from);
  } else {
    return load_vector<Vector>(from);
  }
}

template <bool kMxfp4, bool kShared>
__device__ __forceinline__ StoredTile<kMxfp4> load_stored_tile(const std::byte* tile) {
  StoredTile<kMxfp4> stored{};
#pragma unroll
  for (int i = 0; i < (kMxfp4 ? 1 : kTileFragments); ++i) {
    stored.words[i] = load_from<kShared, uint4>(tile + i * kWarpBytes + lane_index() * kLaneBytes);
  }
  if constexpr (kMxfp4) {
    stored.scales = load_from<kShared, std::uint32_t>(tile + kWarpBytes + lane_index() / 4 * 4);
  }
  return stored;
}

// 2^(scale - 127), in both halves of a register.
template <DType T>
__device__ __forceinline__ std::uint32_t scale_pair(std::uint32_t scale) {
  if constexpr (T == DType::kBF16) {
    return scale * 0x00800080U;
  } else {
    return pack<T>(__uint_as_float(scale << 23), __uint_as_float(scale << 23));
  }
}

// A code is a float with two bits of exponent and one of fraction. Moved to those places in T, it
// reads as its value times a tiny power of two, subnormal code and all. That is undone apart from
// the scale, since their product may overflow T.
template <DType T>
__device__ __forceinline__ std::uint32_t decode_pair(std::uint32_t word, int nibble,
                                                     std::uint32_t scales) {
  constexpr int kShift = T == DType::kBF16 ? 6 : 3;
  constexpr std::uint32_t kUndo = T == DType::kBF16 ? 0x7e807e80 : 0x74007400;  // 2^126, 2^14
  const std::uint32_t on_top = word << (12 - 4 * nibble);
  const std::uint32_t tiny = (on_top & 0x80008000U) | (on_top & 0x70007000U) >> kShift;
  return multiply_pairs<T>(multiply_pairs<T>(tiny, kUndo), scales);
}

struct TileFragments {
  std::uint32_t at[kTileFragments][4];
};

template <DType T, bool kMxfp4>
__device__ __forceinline__ TileFragments unpack_tile(const StoredTile<kMxfp4>& stored) {
  TileFragments tile;
#pragma unroll
  for (int f = 0; f < kTileFragments; ++f) {
    const uint4 vector = stored.words[kMxfp4 ? 0 : f];
    const std::uint32_t words[4] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int reg = 0; reg < 4; ++reg) {
      if constexpr (kMxfp4) {
        const std::uint32_t scale = stored.scales >> 8 * (f % 2 * 2 + reg % 2) & 0xff;
        tile.at[f][reg] = decode_pair<T>(words[f], reg, scale_pair<T>(scale));
      } else {
        tile.at[f][reg] = words[reg];
      }
    }
  }
  return tile;
}

// A panel's sums for eight rows: at[m][i] is output 16 * m + 8 * (i / 2) + lane / 4 of row
// 2 * (lane % 4) + i % 2.
struct PanelSums {
  float at[2][4];
};

// `inputs` are those of row lane / 4, from kLaneInputs * (lane % 4).
template <DType T>
__device__ __forceinline__ void multiply_tile(PanelSums& sums, const TileFragments& tile,
                                              uint4 inputs) {
  mma<T>(sums.at[0], tile.at[0], inputs.x, inputs.y);
  mma<T>(sums.at[1], tile.at[1], inputs.x, inputs.y);
  mma<T>(sums.at[0], tile.at[2], inputs.z, inputs.w);
  mma<T>(sums.at[1], tile.at[3], inputs.z, inputs.w);
}

}  // namespace oriel::cuda
