// Flash attention over pages, on tensor cores. The host cuts a step into tasks (see tiling.h), and
// a block runs a task for one KV head.
//
// A chunk's *query rows* are its (token, head) pairs for one KV head, token-major. So the heads
// that share keys also share a tile, and those keys are read once, whatever the grouping.
#pragma once

#include "attention/cuda/layer_pages.h"
#include "compute/cuda/runtime/stream.h"
#include "compute/tensor.h"

namespace oriel::cuda {

inline constexpr int kLargestHeadSize = 512;
inline constexpr int kTilePiece = 16;  // What cp.async moves, and a row of an 8 x 8 matrix.

// A warp has registers for this many columns of output. In the prefill kernel two warps share the
// rows of a wider head, and the decode kernel takes none.
inline constexpr int kWidestWarp = 256;

// With an FP8 cache, queries and weights enter the products as this whatever the activation type.
// It loses little beside e4m3, and halves the kernels to compile.
inline constexpr DType kTypeBesideFp8 = DType::kBF16;

// In the prefill kernel a block's warps share keys and each has its own rows. In the decode kernel
// it is the reverse, and a chunk is one token.
enum class Phase { kPrefill, kDecode };

constexpr int tile_rows(Phase phase, int head_size) {
  if (phase == Phase::kDecode) return 16;
  return head_size <= 128 ? 128 : head_size <= kWidestWarp ? 64 : 32;
}

// Tiles of keys start at multiples of their size, which divides this. So must a split.
inline constexpr int kKeyAlignment = 64;

inline constexpr int kNotSplit = -1;

// A task of no rows does nothing, and one of no keys writes zeros.
struct alignas(16) FlashTask {
  int first_token;  // The chunk's first row of the batch,
  Position begin;   // and that token's position.
  int page_base;
  int first_row;  // Among the chunk's query rows.
  std::int16_t rows;
  std::int16_t stores;  // Decode only: whether the last key is the token's own, and is not stored.
  Position key_begin;   // Some row sees each of these keys. No other slot is read.
  Position key_end;
  int first_partial;  // Where the rows go if this is one of several splits, or kNotSplit.
};

// Rows whose keys were split. Split s has the partial rows from first_partial + s * rows.
struct alignas(16) MergeTask {
  int first_token;
  int first_row;
  int first_partial;
  std::int16_t rows;
  std::int16_t splits;
};

inline constexpr Position kNotWritten = -1;

// A token whose heads rotate_and_store prepares.
struct alignas(16) TokenPlace {
  int token;
  int page_base;
  Position position;  // Or kNotWritten.
};

struct HeadNorm {
  const float* weight;  // Null for none.
  float epsilon;
};

struct FlashArguments {
  LayerPages pages;
  Tensor qkv;
  Tensor rotary;
  Tensor out;
  HeadNorm query_norm;
  HeadNorm key_norm;
  HeadNorm value_norm;
  bool shares_kv;
  Position window;  // The largest Position for a full layer.
  float scale;
  float soft_cap;
  const float* sinks;       // [heads], or null.
  float* partial_outputs;   // [partial_index][head_size], each normalised by itself.
  float* partial_log_sums;  // [partial_index]: log2 of the denominator, with no sink.

  // A split's partial rows lie together, as [kv_heads][rows].
  [[nodiscard]] constexpr std::int64_t partial_index(int first_partial, int rows, int kv_head,
                                                     int row) const {
    return std::int64_t{first_partial} * pages.kv_heads + kv_head * rows + row;
  }
};

// Norms and rotates q in place, and k on its way to its page. v is only normed.
void rotate_and_store(const Stream& stream, const FlashArguments& arguments,
                      DeviceSpan<const TokenPlace> places);

// Follows rotate_and_store.
void attend_prefill(const Stream& stream, const FlashArguments& arguments,
                    DeviceSpan<const FlashTask> tasks);

// Does rotate_and_store's work too, but leaves `qkv` as it is.
void attend_decode(const Stream& stream, const FlashArguments& arguments,
                   DeviceSpan<const FlashTask> tasks);

// No task has more than `most_rows`.
void merge_splits(const Stream& stream, const FlashArguments& arguments,
                  DeviceSpan<const MergeTask> tasks, int most_rows);

}  // namespace oriel::cuda
