// The shapes of the flash kernel's tiles, and their layout in shared memory.
//
//   head size    prefill: rows x keys, shared memory    decode
//   up to 64     128 x 64, 33 KB                        16 x 64, 19 KB
//   up to 128    128 x 32, 49 KB                        16 x 64, 37 KB
//   up to 256     64 x 32, 65 KB                        16 x 64, 73 KB
//   up to 512     32 x 32, 97 KB                        as prefill
//
// Registers bound the prefill tiles, and all fit the 99 KB of the smallest cards. A head that is
// narrower than its tile is padded with zeros in shared memory, which costs no bandwidth.
#pragma once

#include "attention/cuda/flash_kernel.h"
#include "compute/cuda/launch.cuh"
#include "compute/cuda/ptx.cuh"

namespace oriel::cuda {

inline constexpr int kFlashWarps = 4;
inline constexpr int kFlashThreads = kFlashWarps * kWarpSize;
inline constexpr int kTilePiece = 16;  // What cp.async moves, and a row of an 8 x 8 matrix.

// Rows of kWidth 16-bit elements. Piece p of row r lies at p ^ (r % 8), so the eight rows that
// ldmatrix reads at once fall in different banks.
template <int kWidth>
struct SharedTile {
  static constexpr int kRowBytes = 2 * kWidth;
  static constexpr int kPieces = kRowBytes / kTilePiece;
  static constexpr int kRowsAtOnce = kFlashThreads / kPieces;

  std::byte* data;

  // The block starts to fill kRows rows. source(row) is an offset from `base`, or negative for a
  // row of zeros.
  template <int kRows, int kUnroll, typename Source>
  __device__ __forceinline__ void fill(const std::byte* base, int bytes, Source source) const {
    const int piece = thread_index() % kPieces;
    const int start = piece * kTilePiece;
#pragma unroll kUnroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const int row = i * kRowsAtOnce + thread_index() / kPieces;
      const std::int64_t offset = source(row);
      const bool present = offset >= 0 && start < bytes;
      copy_async(data + row * kRowBytes + (piece ^ (row & 7)) * kTilePiece,
                 base + (present ? offset + start : 0), present);
    }
  }

  // This lane's address for an ldmatrix of the 16 x 16 square at (first_row, 16 * square). The four
  // matrices go down and then across, or across and then down.
  template <bool kDownFirst>
  [[nodiscard]] __device__ __forceinline__ const std::byte* lane_row(int first_row,
                                                                     int square) const {
    const int lane = lane_index();
    const int lower = kDownFirst ? lane >> 3 & 1 : lane >> 4;
    const int right = kDownFirst ? lane >> 4 : lane >> 3 & 1;
    // Arranged so that, once unrolled, four registers and constants give every address.
    const int mine = (8 * lower + (lane & 7)) * kRowBytes + (right ^ (lane & 7)) * kTilePiece;
    return data + (mine ^ square % 4 * 32) + (first_row * kRowBytes + square / 4 * 128);
  }
};

template <DType T, int kHeadWidth, Phase kPhase>
struct FlashShape {
  static constexpr DType kType = T;
  static constexpr int kWidth = kHeadWidth;
  static constexpr bool kWarpsShareRows = kPhase == Phase::kDecode;

  static constexpr int kRows = tile_rows(kPhase, kWidth);
  static constexpr int kKeys = kWarpsShareRows || kWidth == 64 ? 64 : 32;
  static constexpr int kWarpsAcross = divide_up(kWidth, kWidestWarp);  // Each scores all keys.
  static constexpr int kWarpWidth = kWidth / kWarpsAcross;
  static constexpr int kWarpRows = kWarpsShareRows ? kRows : kRows * kWarpsAcross / kFlashWarps;
  static constexpr int kWarpKeys = kWarpsShareRows ? kKeys / kFlashWarps : kKeys;
  static_assert(kKeyAlignment % kKeys == 0 && !(kWarpsShareRows && kWarpsAcross > 1));

  // This sets the register budget. Left to itself, ptxas spills a few to fit one more block.
  static constexpr int kResidentBlocks = kWarpsShareRows && kWidth <= 128 ? 3 : 2;

  // Shared memory: queries, keys, values, and where this tile's and the next tile's keys lie.
  using Tile = SharedTile<kWidth>;
  static constexpr int kKeysAt = kRows * Tile::kRowBytes;
  static constexpr int kValuesAt = kKeysAt + kKeys * Tile::kRowBytes;
  static constexpr int kOffsetsAt = kValuesAt + kKeys * Tile::kRowBytes;
  static constexpr std::size_t kSharedBytes = kOffsetsAt + sizeof(std::int64_t) * 2 * kKeys;
};

}  // namespace oriel::cuda
