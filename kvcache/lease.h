// Everything that one running request holds of the cache: a row of pages for each group, its place
// in the tree, and the pages that its step in flight copies. All of it goes with the lease.
//
// A step is `blocks_needed`, Cache::make_room, `extend`, `plan_snapshots`, then, once the step has
// run, `advance`. Rows do not change between those two, so a step keeps the pages that it was
// planned with, and nothing becomes matchable before it is written.
//
// A draft adds `make_room_for_draft` to the planning, and `keep_draft` once the result is known.
// Until then nothing of it counts as computed, so no window moves for it and the tree never sees
// it.
//
// A lease that replays holds the hit's full pages, and has no place in the tree until it is exact
// again. Then it commits from the root, leaving out the window pages that have inexact slots.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvcache/cache.h"
#include "kvcache/page_row.h"
#include "kvcache/write_through.h"

namespace oriel {

// What eviction should make of a request.
struct Visit {
  int tenant = 0;  // Its pages count towards this tenant's share.
  // Of the resume points that it leaves, those from here on supersede those before.
  Position latest_turn = 0;
  // Of its tokens after the hit, so that a repeated prompt counts once. With none, it does not
  // count.
  std::optional<std::uint64_t> tail_hash;
};

class Lease {
 public:
  // Takes handles on what `match` found, and allocates nothing. With `may_replay`, it rebuilds the
  // windows at the match's end if that is less work than prefill from the reusable prefix.
  Lease(Cache& cache, const std::string& salt, const Match& match, const Visit& visit,
        bool may_replay);
  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  [[nodiscard]] Position computed() const { return computed_; }
  // What others can find of its tokens, or will once it fills a page.
  [[nodiscard]] Position shared() const { return replaying() ? 0 : computed_; }
  // Empty once it is over.
  [[nodiscard]] Replay replay() const { return replaying() ? Replay{begin_, hit_} : Replay{}; }
  [[nodiscard]] Row row(int group) const { return rows_[group].ids(); }
  // False in a naive cache, and after a flush.
  [[nodiscard]] bool commits() const { return cursor_ && !cache_->flushed_since(flushes_, salt_); }

  // About how many blocks it holds. A page that several requests read is split between them.
  [[nodiscard]] std::int64_t blocks_held() const;
  // The part of its tokens that lies on a proven path, from 0 to 1.
  [[nodiscard]] double proven_part() const;
  // What `extend(end)` will allocate.
  [[nodiscard]] std::int64_t blocks_needed(Position end) const;
  // How far its memory may yet grow on the way to `end`, at most `chunk` tokens in a step.
  [[nodiscard]] std::int64_t blocks_to_come(Position end, int chunk) const;

  // Adds the pages for the positions up to `end`.
  void extend(Position end, StepPlan& plan);

  // Asks for a resume point at a position that is not computed yet.
  void want_resume_point(Position position);
  // Saves the state at the wanted points in the plan's chunk, as far as there is room. Those that
  // are superseded from the start evict only while there is `allowance` left, in blocks.
  void plan_snapshots(int chunk, std::int64_t& allowance, StepPlan& plan);

  // Records that the step has computed all of `tokens`. Commits them, up to the last page edge
  // unless `whole`, and lets go of the pages that have left the window.
  void advance(std::span<const Token> tokens, bool whole);

  // Adds pages for a draft of up to `wanted` tokens after the plan's chunk, and returns for how
  // many. A recurrent state is saved before each, out of `allowance`, in blocks.
  int make_room_for_draft(int chunk, int wanted, std::int64_t& allowance, StepPlan& plan);
  // Records that the draft was right as far as `tokens` go, and gives back the rest.
  void keep_draft(std::span<const Token> tokens);

  // Fills `next` with what its salt has cached after all of `tokens`, and returns how much that is.
  [[nodiscard]] int continuation(std::span<const Token> tokens, std::span<Token> next) const;
  // Lets later requests of its salt draft from this.
  void share_reply(std::span<const Token> reply) const;

  // Commits all of the computed `tokens` and leaves a resume point after them. The live state
  // becomes its snapshot, so the lease must not be extended again.
  void finish(std::span<const Token> tokens);

  // Points the pinned path at the request's own pages. Then all else in the tree can be evicted,
  // which is what lets a request that fits an empty pool always finish.
  void reclaim();

 private:
  friend class Audit;
  friend class ReleaseCount;

  [[nodiscard]] std::span<const Group> groups() const { return cache_->shape().groups; }
  [[nodiscard]] RadixTree& tree() const { return cache_->tree_; }
  [[nodiscard]] bool replaying() const { return computed_ < hit_; }
  [[nodiscard]] bool has_run() const { return computed_ > begin_; }
  [[nodiscard]] std::int64_t state_blocks() const;
  [[nodiscard]] int pages_through(const Group& group, Position end) const;

  [[nodiscard]] int first_held(int group) const {
    return std::max(first_page_[group], first_exact_[group]);
  }
  [[nodiscard]] bool has_exact_windows(Position position) const;

  void resume(const Match& match);
  void begin_replay(const Match& match, Position begin);
  void start();
  void commit(std::span<const Token> tokens);
  void merge_page(Node& node, int group);
  void slide_windows();

  Cache* cache_;
  std::uint64_t flushes_;
  std::string salt_;
  int page_size_;
  Position begin_;  // Where its first chunk does: at the hit, or before it to replay.
  Position computed_;
  Position hit_;
  Position fork_;  // Where its tokens left the tree.
  Visit visit_;
  Position reach_ = 0;  // The page edge that the rows have been extended to. 0 before any step.
  bool continues_conversation_ = false;
  Seconds reuse_interval_ = CacheShares::kPeriod;  // How long its hit had lain unused, if known.

  Node* cursor_ = nullptr;  // Pinned. Ends where the committed tokens end.
  Position committed_;
  std::array<int, kMaxGroups> first_page_{};   // Rows name the null page before this.
  std::array<int, kMaxGroups> first_exact_{};  // The tree gets no page before this.
  std::map<Position, Snapshots> wanted_points_;
  std::array<PageRow, kMaxGroups> rows_;
  // The node that ends each complete committed page. Those of a window's pages are held.
  std::vector<Node*> page_ends_;

  int drafted_ = 0;                      // In the step in flight.
  std::vector<Snapshots> draft_states_;  // Entry i has consumed i of those tokens.

  std::array<RequestPage, kMaxGroups> sources_;  // What the first step copies from.
  WriteThrough write_through_;
};

}  // namespace oriel
