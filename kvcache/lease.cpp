#include "kvcache/lease.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "config/error.h"
#include "kvcache/footprint.h"
#include "kvcache/replay.h"

namespace oriel {

Lease::Lease(Cache& cache, const std::string& salt, const Match& match, const Visit& visit,
             bool may_replay)
    : cache_(&cache),
      flushes_(cache.flushes_),
      salt_(salt),
      page_size_(cache.shape().page_size),
      begin_(match.reusable),
      computed_(match.reusable),
      hit_(match.reusable),
      fork_(match.matched),
      visit_(visit),
      committed_(match.reusable),
      write_through_(cache.tiers_, cache.shape(), salt) {
  if (cache.type_ == CacheType::kNaive) return;
  // A fork that is wanted a second time is worth the few more tokens that let its window be kept.
  const bool again = match.last && match.last->end == fork_ && match.last->replayed;
  const Position begin = may_replay ? replay_begin(cache.shape(), fork_, again) : 0;
  if (begin > match.reusable) {
    begin_replay(match, begin);
  } else {
    resume(match);
  }
  want_resume_point(fork_);  // If it could not be used as it was.
}

void Lease::resume(const Match& match) {
  cursor_ = &tree().resume_node(salt_, match, visit_.tenant);
  tree().pin(*cursor_);
  page_ends_ = tree().page_ends(cursor_, hit_);
  for (int g = 0; g < std::ssize(groups()); ++g) {
    const Group& group = groups()[g];
    // Shared tokens are immutable, so a page that the request will write to is copied first.
    if (group.kind == GroupKind::kState || hit_ % page_size_ != 0) {
      sources_[g] = RequestPage(cursor_->slots[g].page);
    }
    if (group.kind == GroupKind::kState) continue;
    first_page_[g] = group.first_visible(hit_) / page_size_;
    for (int i = 0; i < std::ssize(page_ends_); ++i) {
      Slot& slot = page_ends_[i]->slots[g];
      rows_[g].append(i < first_page_[g] ? RequestPage() : RequestPage(slot.page));
      if (i >= first_page_[g] && group.kind == GroupKind::kWindow) tree().hold(slot);
    }
  }
}

void Lease::begin_replay(const Match& match, Position begin) {
  begin_ = computed_ = begin;
  hit_ = match.matched;
  committed_ = 0;
  cursor_ = &tree().resume_node(salt_, {}, visit_.tenant);
  tree().pin(*cursor_);
  const std::vector<Node*> ends = tree().page_ends(match.last, hit_);
  for (int g = 0; g < std::ssize(groups()); ++g) {
    if (groups()[g].kind == GroupKind::kWindow) {
      first_page_[g] = begin / page_size_;
      first_exact_[g] = first_exact_page(cache_->shape(), groups()[g], begin);
      while (rows_[g].size() < first_page_[g]) rows_[g].append({});
      continue;
    }
    for (const Node* end : ends) rows_[g].append(RequestPage(end->slots[g].page));
    if (hit_ % page_size_ != 0) sources_[g] = RequestPage(match.last->slots[g].page);
  }
}

Lease::~Lease() {
  if (!commits()) return;
  for (int g = 0; g < std::ssize(groups()); ++g) {
    if (groups()[g].kind != GroupKind::kWindow) continue;
    for (int i = first_held(g); i < std::ssize(page_ends_); ++i) {
      tree().release(page_ends_[i]->slots[g]);
    }
  }
  tree().unpin(*cursor_);
}

std::int64_t Lease::state_blocks() const {
  std::int64_t blocks = 0;
  for (const Group& group : groups()) {
    if (group.kind == GroupKind::kState) blocks += group.blocks_per_page;
  }
  return blocks;
}

int Lease::pages_through(const Group& group, Position end) const {
  if (group.kind == GroupKind::kState) return 1;
  return pages_for(group.kind == GroupKind::kFull ? std::max(end, hit_) : end, page_size_);
}

bool Lease::has_exact_windows(Position position) const {
  for (int g = 0; g < std::ssize(groups()); ++g) {
    if (groups()[g].first_visible(position) / page_size_ < first_exact_[g]) return false;
  }
  return true;
}

// Admission asks this of every lease in a step, so a long row is only sampled.
std::int64_t Lease::blocks_held() const {
  constexpr int kSamples = 16;
  double blocks = 0;
  for (int g = 0; g < std::ssize(groups()); ++g) {
    const std::int64_t pages = rows_[g].size() - first_page_[g];
    const auto samples = std::min<std::int64_t>(pages, kSamples);
    for (int i = 0; i < samples; ++i) {
      const auto index = static_cast<int>(first_page_[g] + (2 * i + 1) * pages / (2 * samples));
      blocks += static_cast<double>(pages * groups()[g].blocks_per_page) /
                static_cast<double>(samples * rows_[g][index].readers());
    }
  }
  return std::llround(blocks);
}

double Lease::proven_part() const {
  if (!commits() || page_ends_.empty()) return 0;
  const auto first_unproven = std::ranges::partition_point(page_ends_, &Node::proven);
  return static_cast<double>(first_unproven - page_ends_.begin()) * page_size_ / computed_;
}

std::int64_t Lease::blocks_needed(Position end) const {
  if (end <= reach_) return 0;
  std::int64_t blocks = 0;
  for (int g = 0; g < std::ssize(groups()); ++g) {
    const Group& group = groups()[g];
    blocks += std::int64_t{group.blocks_per_page} * (pages_through(group, end) - rows_[g].size());
  }
  return blocks;
}

std::int64_t Lease::blocks_to_come(Position end, int chunk) const {
  std::int64_t blocks = 0;
  for (int g = 0; g < std::ssize(groups()); ++g) {
    const Group& group = groups()[g];
    const int held = rows_[g].size() - first_page_[g];
    const int peak = peak_pages(group, page_size_, computed_, end, chunk);
    blocks += std::int64_t{group.blocks_per_page} * std::max(0, peak - held);
  }
  return blocks;
}

void Lease::extend(Position end, StepPlan& plan) {
  if (end <= reach_) return;
  if (reach_ == 0) start();
  reach_ = pages_for(end, page_size_) * page_size_;
  for (int g = 0; g < std::ssize(groups()); ++g) {
    PageRow& row = rows_[g];
    const int first_new = row.size();
    const int pages = pages_through(groups()[g], end);
    while (row.size() < pages) row.append(cache_->pool_.allocate(g, plan, visit_.tenant));
    if (sources_[g]) {
      const int tokens = groups()[g].kind == GroupKind::kState ? hit_ : hit_ % page_size_;
      expect(sources_[g].tokens() >= tokens, "only computed tokens are copied");
      plan.copies.push_back({g, sources_[g].id(), row[first_new].id(), tokens});
      row[first_new].set_tokens(tokens);
    }
  }
}

// Only now does the hit count, since a lease may be given up for lack of memory before any step.
void Lease::start() {
  if (!commits() || committed_ == 0) return;
  const Seconds now = tree().shares().time();
  reuse_interval_ = now - std::exchange(cursor_->visited, now);
  if (visit_.tail_hash) {
    continues_conversation_ = cursor_->resumes == 0 && hit_ >= cursor_->earliest_turn;
    tree().count_resume(*cursor_, *visit_.tail_hash);
  }
  // With a state group the point is there already, unless making room has just taken it.
  tree().add_resume_point(*cursor_, sources_, false);
}

void Lease::want_resume_point(Position position) {
  if (!commits() || !tree().needs_resume_points()) return;
  if (position > computed_ && position >= hit_) wanted_points_[position];
}

void Lease::plan_snapshots(int chunk, std::int64_t& allowance, StepPlan& plan) {
  if (wanted_points_.empty() || !commits() || !tree().has_state()) return;
  const std::int64_t blocks = state_blocks();
  // Latest first, because they are the likeliest to be wanted and room may run out.
  auto point = wanted_points_.upper_bound(plan.chunks[chunk].end);
  while (point != wanted_points_.begin()) {
    auto& [position, snapshots] = *--point;
    if (position < visit_.latest_turn && position != fork_ &&
        blocks > cache_->pool().free_blocks()) {
      if (allowance <= 0) continue;
      allowance -= blocks;
    }
    if (!cache_->make_room(blocks, visit_.tenant)) return;
    for (int g = 0; g < std::ssize(groups()); ++g) {
      if (groups()[g].kind != GroupKind::kState) continue;
      snapshots[g] = cache_->pool_.allocate(g, plan, visit_.tenant);
      snapshots[g].set_tokens(position);
      plan.snapshots.push_back({chunk, g, position, snapshots[g].id()});
    }
  }
}

void Lease::advance(std::span<const Token> tokens, bool whole) {
  if (!has_run()) sources_ = {};
  computed_ = static_cast<Position>(tokens.size());
  const bool point_due = !wanted_points_.empty() && wanted_points_.begin()->first <= computed_;
  Position last_edge = reach_;
  while (last_edge > computed_) last_edge -= page_size_;
  const Position end = whole || point_due ? computed_ : last_edge;
  if (end > committed_ && !replaying() && commits()) commit(tokens.first(end));
  if (point_due) wanted_points_.erase(wanted_points_.begin(), wanted_points_.upper_bound(end));
  slide_windows();
}

void Lease::commit(std::span<const Token> tokens) {
  while (committed_ < std::ssize(tokens)) {
    const auto point = wanted_points_.upper_bound(committed_);
    const Position edge = (committed_ / page_size_ + 1) * page_size_;
    Position end = std::min(edge, static_cast<Position>(tokens.size()));
    if (point != wanted_points_.end()) end = std::min(end, point->first);

    tree().append(cursor_, tokens.subspan(committed_, end - committed_), visit_.tenant,
                  [&](Node& added) {
                    for (int g = 0; g < std::ssize(groups()); ++g) {
                      if (groups()[g].kind != GroupKind::kState) merge_page(added, g);
                    }
                  });
    Node& node = *cursor_;
    node.visited = tree().shares().time();
    node.earliest_turn = std::min(node.earliest_turn, visit_.latest_turn);
    if (end == edge) {
      page_ends_.push_back(&node);
      if (end > hit_) write_through_.save_page(node, tokens);
    }
    committed_ = end;

    if (point == wanted_points_.end() || point->first != end) continue;
    if (end == fork_ && visit_.tail_hash) tree().count_resume(node, *visit_.tail_hash);
    if (end == hit_) node.replayed = true;
    const bool saved = std::ranges::any_of(point->second, &RequestPage::operator bool);
    if (tree().has_state() ? saved : has_exact_windows(end)) {
      tree().add_resume_point(node, point->second, end < visit_.latest_turn);
    }
  }
}

void Lease::merge_page(Node& node, int group) {
  const int index = node.begin() / page_size_;
  if (index < first_exact_[group]) return;
  PageRow& row = rows_[group];
  Slot& slot = node.slots[group];
  row[index].set_tokens(node.end - index * page_size_);
  tree().merge_page(node, group, row[index]);
  if (node.end % page_size_ != 0) return;  // The request is still appending to its own.

  row.set(index, RequestPage(slot.page));
  if (groups()[group].kind == GroupKind::kWindow) tree().hold(slot);
}

void Lease::slide_windows() {
  for (int g = 0; g < std::ssize(groups()); ++g) {
    const Position first_visible = groups()[g].first_visible(computed_);
    for (int& i = first_page_[g]; (i + 1) * page_size_ <= first_visible; ++i) {
      if (commits() && i >= first_exact_[g]) tree().release(page_ends_[i]->slots[g]);
      rows_[g].set(i, {});
    }
  }
}

void Lease::finish(std::span<const Token> tokens) {
  expect(std::ssize(tokens) == computed_, "only computed tokens are committed");
  keep_draft(tokens);  // One that has had no verdict is wrong.
  if (!commits() || !has_run() || replaying()) return;
  commit(tokens);
  Snapshots states;
  for (int g = 0; g < std::ssize(groups()); ++g) {
    if (groups()[g].kind != GroupKind::kState) continue;
    states[g] = rows_[g][0];
    states[g].set_tokens(computed_);
  }
  if (has_exact_windows(computed_)) tree().add_resume_point(*cursor_, states, false);
  tree().supersede_resume_points(*cursor_, std::min(visit_.latest_turn, computed_));
  write_through_.save_path(*cursor_, tokens);

  const auto lost = cache_->recent_.record(salt_, tokens, hit_, visit_.latest_turn,
                                           {visit_.tenant, cache_->pool_.clock()});
  // It has left resume points at the ends of its prompt and of its reply.
  const std::int64_t blocks =
      peak_blocks(cache_->shape(), computed_, 1) + 2 * resume_point_blocks(cache_->shape());
  const Position reused = !visit_.tail_hash ? 0 : lost ? computed_ : hit_;
  tree().shares().note_use(visit_.tenant, blocks, blocks * reused / computed_,
                           lost ? CacheShares::kPeriod : reuse_interval_);
  if (!visit_.tail_hash) return;
  if (lost ? tree().merits_proof(*cursor_, *lost) : continues_conversation_) tree().prove(*cursor_);
}

void Lease::reclaim() {
  if (!commits()) return;
  for (int g = 0; g < std::ssize(groups()); ++g) {
    if (groups()[g].kind == GroupKind::kState) continue;
    for (int i = first_held(g); i < std::ssize(page_ends_); ++i) {
      tree().set_page(*page_ends_[i], g, TreePage(rows_[g][i]));
    }
    if (committed_ % page_size_ == 0) continue;
    const RequestPage& last = sources_[g] ? sources_[g] : rows_[g][committed_ / page_size_];
    tree().set_page(*cursor_, g, TreePage(last));
  }
}

}  // namespace oriel
