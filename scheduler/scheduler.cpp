#include "scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "config/error.h"
#include "kvcache/audit.h"
#include "kvcache/footprint.h"

namespace oriel {
namespace {

// Snapshots of old boundaries may evict no more than this part of the pool in one step.
constexpr int kSnapshotShare = 8;

std::unique_ptr<Cache> make_cache(const SchedulerSettings& settings) {
  return std::make_unique<Cache>(settings.cache, settings.cache_type, settings.check_cache);
}

}  // namespace

Scheduler::Scheduler(SchedulerSettings settings)
    : settings_(std::move(settings)),
      max_length_(longest_sequence(settings_)),
      cache_(make_cache(settings_)) {}

void Scheduler::add(RequestId id, Request request) {
  const auto length = std::ssize(request.prompt);
  if (length == 0 || length > max_length_) {
    const char* limit = max_length_ < settings_.max_seq_len ? "the cache (--kv-cache-size)"
                                                            : "the context (--max-seq-len)";
    events_.push_back({.request = id,
                       .finish = FinishReason::kRejected,
                       .error = "the prompt has " + std::to_string(length) + " tokens, but " +
                                limit + " takes 1 to " + std::to_string(max_length_)});
    return;
  }
  auto& sequence = sequences_[id] = std::make_unique<Sequence>(id, std::move(request), max_length_);
  waiting_.add_new(*sequence, *cache_, running_);
}

void Scheduler::abort(RequestId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Sequence& sequence = *found->second;
  sequence.aborted = true;
  if (sequence.in_flight) return;  // The step reads its pages. commit() ends it.

  events_.push_back(sequence.last_event(FinishReason::kAborted));
  if (sequence.lease) {
    stop_running(sequence);
  } else {
    waiting_.remove(sequence);
  }
  sequences_.erase(found);
}

const StepPlan& Scheduler::plan() {
  expect(planned_.empty(), "one step is in flight at a time");
  plan_.mappings.clear();
  plan_.mapped_blocks.clear();
  plan_.copies.clear();
  plan_.chunks.clear();
  plan_.snapshots.clear();
  prefill_budget_ = settings_.max_prefill_length;

  waiting_.wake_followers(*cache_, running_);
  const bool short_of_memory = !plan_running();
  while (!short_of_memory && prefill_budget_ > 0) {
    Sequence* next = next_to_admit();
    if (!next || !admit(*next)) break;
  }
  // Last, so that a snapshot never takes memory from a token.
  if (cache_->tree().has_state()) {
    std::int64_t allowance = settings_.cache.blocks / kSnapshotShare;
    for (int i = 0; i < std::ssize(planned_); ++i) {
      planned_[i]->lease->plan_snapshots(i, allowance, plan_);
    }
  }
  cache_->hand_over_freed_blocks(plan_);
  expect(!planned_.empty(), "some request advances in every step");
  return plan_;
}

// On shortage: evict, shrink the chunk, wait, preempt. Returns whether there was memory for all.
bool Scheduler::plan_running() {
  bool enough = true;
  for (std::size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    const bool decodes = sequence.uncomputed() == 1;
    const int wanted = decodes ? 1 : std::min(sequence.uncomputed(), prefill_share(i));
    int size = make_room(sequence, wanted);
    enough = enough && size == wanted;
    // A prefill can wait for older requests to finish, unless there are none. A stream should not.
    while (size == 0 && (decodes || i == 0) && i + 1 < running_.size()) {
      preempt_youngest();
      size = make_room(sequence, wanted);
    }
    if (size == 0) continue;
    if (!decodes) prefill_budget_ -= size;
    add_chunk(sequence, size);
  }
  return enough;
}

// All of the budget, or half if someone with far less to do is behind: a long prefill must not keep
// a short one from its first token.
int Scheduler::prefill_share(std::size_t index) const {
  const auto is_more_urgent = [&](const Sequence* other) {
    if (!other || (other->lease && other->uncomputed() == 1)) return false;
    const int left = other->lease ? other->uncomputed() : other->length() - other->expected_hit;
    return 2 * left <= running_[index]->uncomputed();
  };
  const bool yields = is_more_urgent(next_to_admit()) ||
                      std::ranges::any_of(std::span(running_).subspan(index + 1), is_more_urgent);
  return yields ? (prefill_budget_ + 1) / 2 : prefill_budget_;
}

// Nobody passes a front that does not fit, or a large request could wait for ever.
Sequence* Scheduler::next_to_admit() const {
  Sequence* front = waiting_.front();
  if (!front || std::ssize(running_) >= settings_.max_running_requests) return nullptr;
  const bool nothing_gained = refusal_ && refusal_->request == front->id() &&
                              cache_->available_blocks() <= refusal_->available_blocks &&
                              running_.size() >= refusal_->running;
  return nothing_gained ? nullptr : front;
}

bool Scheduler::admit(Sequence& sequence) {
  const Match match = cache_->match(sequence.salt(), sequence.reusable_tokens());
  sequence.take_lease(*cache_, match);
  const auto first_chunk = [&] {
    return make_room(sequence, std::min(sequence.uncomputed(), prefill_budget_));
  };

  int size = 0;
  if (running_.empty()) {
    size = first_chunk();
    // Resuming takes a copy of a page or a state, for which the tightest pool has no room.
    const Position page_edge = match.reusable - match.reusable % settings_.cache.page_size;
    for (const Position limit : {page_edge, 0}) {
      if (size > 0) break;
      sequence.lease.reset();
      sequence.take_lease(*cache_, cache_->match(sequence.salt(), sequence.tokens().first(limit)));
      size = first_chunk();
    }
  } else {
    // The whole prefill must fit beside what the others still need, or it would only be preempted.
    std::int64_t promised = blocks_to_come(sequence);
    for (const Sequence* other : running_) promised += blocks_to_come(*other);
    if (promised <= cache_->available_blocks()) size = first_chunk();
  }
  if (size == 0) {
    sequence.lease.reset();
    refusal_ = {sequence.id(), cache_->available_blocks(), running_.size()};
    return false;
  }

  if (!sequence.cached_tokens) {
    sequence.cached_tokens = sequence.lease->computed();
    totals_.prompt_tokens += sequence.prompt_length();
    totals_.cached_tokens += *sequence.cached_tokens;
    totals_.unusable_tokens += match.matched - *sequence.cached_tokens;
  }
  refusal_.reset();
  waiting_.remove(sequence);
  running_.insert(std::ranges::upper_bound(running_, sequence.id(), {}, &Sequence::id), &sequence);
  prefill_budget_ -= size;
  add_chunk(sequence, size);
  waiting_.gather_followers(sequence);
  return true;
}

// Counts on whole chunks unless not even an empty pool would hold them: under passing pressure it
// is better to wait than to crawl.
std::int64_t Scheduler::blocks_to_come(const Sequence& sequence) const {
  const Position to_decode = sequence.final_length() - sequence.length();
  const Position end = sequence.length() + std::min(settings_.decode_headroom, to_decode);
  int chunk = std::min(sequence.uncomputed(), settings_.max_prefill_length);
  while (chunk > 1 && peak_blocks(settings_.cache, end, chunk) > settings_.cache.blocks) chunk /= 2;
  return sequence.lease->blocks_to_come(end, chunk);
}

// Frees the blocks for up to `wanted` more tokens, and returns for how many.
int Scheduler::make_room(Sequence& sequence, int wanted) {
  Lease& lease = *sequence.lease;
  for (int size = wanted; size > 0; size /= 2) {
    const std::int64_t blocks = lease.blocks_needed(lease.computed() + size);
    if (cache_->make_room(blocks)) return size;
    if (blocks > cache_->available_blocks()) continue;
    lease.reclaim();
    if (cache_->make_room(blocks)) return size;
  }
  return 0;
}

void Scheduler::add_chunk(Sequence& sequence, int size) {
  sequence.lease->extend(sequence.lease->computed() + size, plan_);
  sequence.describe(size, plan_.chunks.emplace_back());
  sequence.in_flight = true;
  planned_.push_back(&sequence);
}

void Scheduler::commit(const StepResult& result) {
  std::span<const ScoredToken> results = result.tokens;
  for (int i = 0; i < std::ssize(planned_); ++i) {
    Sequence& sequence = *planned_[i];
    const Chunk& chunk = plan_.chunks[i];
    const std::size_t count = chunk.scored() + (chunk.samples ? 1 : 0);
    expect(count <= results.size(), "a runner returns every token that the plan asks for");
    sequence.in_flight = false;
    const bool prefill = chunk.size() > 1 || chunk.end <= sequence.prompt_length();
    sequence.lease->advance(chunk.tokens.first(chunk.end), prefill);
    totals_.computed_tokens += chunk.size();
    waiting_.count_work(chunk.size());

    if (sequence.aborted) {
      abort(sequence.id());
    } else if (sequence.accept(chunk, results.first(count), events_)) {
      stop_running(sequence);
      sequences_.erase(sequence.id());
    }
    results = results.subspan(count);
  }
  planned_.clear();
  ++totals_.steps;
  if (settings_.check_cache) audit();
}

// The one path by which a sequence gives up its memory: at its end, abort or preemption.
void Scheduler::stop_running(Sequence& sequence) {
  waiting_.forget_leader(sequence);
  sequence.lease->finish(sequence.tokens().first(sequence.lease->computed()));
  sequence.lease.reset();
  std::erase(running_, &sequence);
}

void Scheduler::preempt_youngest() {
  Sequence& victim = *running_.back();
  stop_running(victim);
  waiting_.add_preempted(victim);
  ++totals_.preemptions;
}

void Scheduler::audit() {
  std::vector<const Lease*> leases;
  leases.reserve(running_.size());
  for (const Sequence* sequence : running_) leases.push_back(&*sequence->lease);
  ++totals_.integrity_checks;
  audit_cache(*cache_, leases);
}

void Scheduler::rebuild(const std::string& why) {
  ++totals_.integrity_failures;
  cache_->flush();  // So that no lease touches a tree that cannot be trusted.
  end_all(FinishReason::kFailed, "the cache failed its integrity check and was rebuilt: " + why);
  cache_ = make_cache(settings_);
}

void Scheduler::end_all(FinishReason reason, const std::string& error) {
  for (const auto& [id, sequence] : sequences_) {
    events_.push_back(sequence->last_event(reason, error));
  }
  waiting_.clear();
  running_.clear();
  planned_.clear();
  refusal_.reset();
  sequences_.clear();
}

void Scheduler::read_status(SchedulerStatus& status) const {
  status = totals_;
  status.running = static_cast<int>(running_.size());
  status.waiting = waiting_.size();
  status.page_size = settings_.cache.page_size;
  status.total_blocks = settings_.cache.blocks;
  status.free_blocks = cache_->pool().free_blocks();
  for (int g = 0; g < std::ssize(settings_.cache.groups); ++g) {
    const Group& group = settings_.cache.groups[g];
    const PagePool::Usage& usage = cache_->pool().usage(g);
    status.groups.push_back({.group = group,
                             .used_pages = usage.used,
                             .cached_pages = usage.live - usage.used,
                             .free_pages = status.free_blocks / group.blocks_per_page,
                             .peak_used_pages = usage.peak_used,
                             .evicted_pages = cache_->evicted_pages(g)});
  }
}

}  // namespace oriel
