// One forward pass, as the scheduler describes it to a runner, and what comes back. The spans in a
// plan stay valid and unchanged until its result is committed.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "step/cache_shape.h"
#include "step/sampling.h"
#include "step/types.h"

namespace oriel {

// A sequence's pages in one group. Entry i holds positions [i * page_size, (i + 1) * page_size);
// entries behind the window are kNullPage. A state group's row is one page: the live state.
using Row = std::span<const PageId>;

// One sequence's part of a step: a prefill chunk, or a decode of one token.
struct Chunk {
  std::span<const Token> tokens;  // The whole sequence so far, from position 0.
  Position begin = 0;             // The step computes positions [begin, end).
  Position end = 0;
  std::array<Row, kMaxGroups> rows{};  // By group. Each reaches at least to `end`.

  // For each position p in [score_begin, score_end), report the logprob of tokens[p + 1].
  Position score_begin = 0;
  Position score_end = 0;

  bool samples = false;  // Whether to choose the token at position `end`.
  const SamplingParams* sampling = nullptr;
  Position prompt_length = 0;     // Where generated tokens start, for the penalties.
  std::span<const Token> banned;  // Tokens that must not be chosen.

  [[nodiscard]] int size() const { return end - begin; }
  [[nodiscard]] int scored() const { return score_end - score_begin; }
};

// From this step on, `page` is made of StepPlan::mapped_blocks[first_block...]; its group says how
// many. What those blocks held before is garbage.
struct PageMapping {
  int group = 0;
  PageId page{};
  int first_block = 0;
};

// Copies the first `tokens` slots of a page, or a whole state.
struct PageCopy {
  int group = 0;
  PageId from{};
  PageId to{};
  int tokens = 0;
};

// Saves a chunk's live state into `to` once it has consumed exactly `position` tokens, with
// begin < position <= end.
struct SnapshotWrite {
  int chunk = 0;
  int group = 0;
  Position position = 0;
  PageId to{};
};

// A runner applies the parts in the order in which they are declared.
struct StepPlan {
  std::vector<BlockId> poisoned_blocks;  // Just freed, to fill with NaN. Only when checking.
  std::vector<PageMapping> mappings;
  std::vector<BlockId> mapped_blocks;
  std::vector<PageCopy> copies;
  std::vector<Chunk> chunks;  // Their tokens, in this order, are the rows of the batch.
  std::vector<SnapshotWrite> snapshots;
};

struct StepResult {
  // For each chunk in order: its scored tokens, then its sampled one.
  std::vector<ScoredToken> tokens;
};

// The most that a plan may ask, so that a runner can allocate everything beforehand.
struct StepLimits {
  int max_tokens = 0;  // Over all chunks.
  int max_chunks = 0;
  Position max_seq_len = 0;
};

}  // namespace oriel
