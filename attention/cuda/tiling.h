// Cuts a step's attention into tasks for the flash kernel. Keys that no row of a tile sees are in
// none of its tasks, and a tile's keys are split only while the card would otherwise stand idle.
#pragma once

#include <span>
#include <vector>

#include "attention/cuda/flash_kernel.h"
#include "step/plan.h"

namespace oriel::cuda {

// The tasks of one phase, for all layers of one shape.
class Tiling {
 public:
  Tiling(const AttentionShape& shape, Phase phase, const StepLimits& limits, int multiprocessors);

  // `page_bases` has an entry for each chunk.
  void cut(std::span<const Chunk> chunks, std::span<const int> page_bases);

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] std::span<const FlashTask> tasks() const { return tasks_; }
  [[nodiscard]] std::span<const MergeTask> merges() const { return merges_; }

  // Bounds over every step within the limits.
  [[nodiscard]] std::size_t max_tasks() const { return max_tiles_ + max_splits(); }
  [[nodiscard]] std::size_t max_merges() const { return max_splits() / 2; }
  [[nodiscard]] std::size_t max_partial_rows() const { return max_splits() * tile_rows_; }

 private:
  // A tile of more than a share of the keys has fewer than two splits for each share.
  [[nodiscard]] std::size_t max_splits() const { return std::size_t{2} * shares_; }

  void add_tiles(const Chunk& chunk, int first_token, int page_base);
  void split_tiles();

  AttentionShape shape_;
  Phase phase_;
  int tile_rows_;
  int shares_;  // How many equal tasks would fill the card.
  std::size_t max_tiles_;
  std::vector<FlashTask> tiles_;
  std::vector<FlashTask> tasks_;
  std::vector<MergeTask> merges_;
};

}  // namespace oriel::cuda
