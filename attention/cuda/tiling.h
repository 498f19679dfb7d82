// Cuts a step's attention into tasks for the flash kernels. Keys that no row of a tile sees are in
// none of its tasks.
//
// A tile's keys are split only while the GPU would otherwise stand idle. When deterministic, they
// are always split, at fixed positions, and every token goes to the prefill kernel. So a row's
// arithmetic depends on nothing but its position.
#pragma once

#include <span>
#include <vector>

#include "attention/cuda/flash_kernel.h"
#include "step/plan.h"

namespace oriel::cuda {

struct TilingOptions {
  StepLimits limits;
  int multiprocessors = 0;
  bool deterministic = false;
};

// Tasks that are launched together and then merged. The next wave reuses their partial rows.
struct TaskWave {
  int first_task = 0;
  int tasks = 0;
  int first_merge = 0;
  int merges = 0;
  int most_merged_rows = 0;
};

// The work of one kernel, for all layers of one shape.
class Tiling {
 public:
  Tiling(const AttentionShape& shape, Phase phase, const TilingOptions& options);

  // `page_bases` has an entry for each chunk. If there are `padded_rows`, they alone decide the
  // waves and the length of each list.
  void cut(std::span<const Chunk> chunks, std::span<const int> page_bases, int padded_rows);

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] std::span<const TokenPlace> places() const { return places_; }
  [[nodiscard]] std::span<const FlashTask> tasks() const { return tasks_; }
  [[nodiscard]] std::span<const MergeTask> merges() const { return merges_; }
  [[nodiscard]] std::span<const TaskWave> waves() const { return waves_; }

  // Bounds over every step within the limits.
  [[nodiscard]] std::size_t max_list_bytes() const;
  [[nodiscard]] std::size_t max_partial_rows() const { return max_partial_rows_; }

 private:
  [[nodiscard]] int group_heads() const { return shape_.heads / shape_.kv_heads; }
  [[nodiscard]] std::size_t most_tasks(std::size_t tiles) const;
  [[nodiscard]] std::size_t most_merges(std::size_t tiles) const;

  void add_tiles(const Chunk& chunk, int first_token, int page_base);
  void add_padding(int token);
  void split_tiles();
  void add_splits(const FlashTask& tile);
  void pad_wave(int padded_rows);

  AttentionShape shape_;
  Phase phase_;
  bool deterministic_;
  bool takes_one_token_;
  int tile_rows_;
  int shares_;  // How many equal tasks would fill the GPU.
  int shortest_split_;
  int most_splits_;  // Of one tile. 1 if none is ever split.
  std::size_t max_tiles_;
  std::size_t max_partial_rows_ = 0;

  std::vector<FlashTask> tiles_;
  std::vector<Position> split_ends_;  // Of the tile in hand.
  std::size_t partial_rows_ = 0;      // Taken by the last wave.
  std::vector<TokenPlace> places_;
  std::vector<FlashTask> tasks_;
  std::vector<MergeTask> merges_;
  std::vector<TaskWave> waves_;
};

}  // namespace oriel::cuda
