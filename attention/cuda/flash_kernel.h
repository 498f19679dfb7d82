// Flash attention over pages, on tensor cores. The host cuts a step into tasks (see tiling.h), and
// a block runs one task for one KV head.
//
// A chunk's *query rows* are its (token, head) pairs for one KV head, token-major. So the heads
// that share keys also share a tile, and those keys are read once, whatever the grouping.
#pragma once

#include "attention/cuda/layer_pages.h"
#include "compute/cuda/stream.h"
#include "compute/tensor.h"

namespace oriel::cuda {

inline constexpr int kLargestHeadSize = 512;
inline constexpr int kHeadSizeUnit = 8;  // Heads move in pieces of 16 bytes.

// A warp has registers for this many columns of output. Two warps share the rows of a wider head,
// in prefill's way in both phases.
inline constexpr int kWidestWarp = 256;

// In prefill a block's warps share keys and each has its own rows; in decode, the reverse.
enum class Phase { kPrefill, kDecode };

constexpr int tile_rows(Phase phase, int head_size) {
  if (head_size > kWidestWarp) return 32;
  if (phase == Phase::kDecode) return 16;
  return head_size <= 128 ? 128 : 64;
}

// Tiles of keys start at multiples of their size, which divides this. So must a split.
inline constexpr int kKeyAlignment = 64;

inline constexpr int kNotSplit = -1;

struct FlashTask {
  int first_token;  // The chunk's first row of the batch,
  Position begin;   // and that token's position.
  int page_base;
  int first_row;  // Among the chunk's query rows.
  int rows;
  Position key_begin;  // Some row sees each of these keys. No other slot is read.
  Position key_end;
  int first_partial;  // Where the rows go if this is one of several splits, or kNotSplit.
};

// Rows whose keys were split. Split s of row r is partial row first_partial + s * rows + r.
struct MergeTask {
  int first_token;
  int first_row;
  int rows;
  int first_partial;
  int splits;
};

struct FlashArguments {
  LayerPages pages;
  Tensor qkv;
  Tensor out;
  Position window;  // The largest Position for a full layer.
  float scale;
  float soft_cap;
  const float* sinks;       // [heads], or null.
  float* partial_outputs;   // [partial row][kv_heads][head_size], each normalised by itself.
  float* partial_log_sums;  // [partial row][kv_heads]: log2 of the denominator, with no sink.
};

void flash_attend(const Stream& stream, Phase phase, const FlashArguments& arguments,
                  DeviceSpan<const FlashTask> tasks, DeviceSpan<const MergeTask> merges);

}  // namespace oriel::cuda
