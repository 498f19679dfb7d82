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
  return std::make_unique<Cache>(settings.cache, settings.cache_type, settings.check_cache,
                                 settings.tiers);
}

}  // namespace

Scheduler::Scheduler(SchedulerSettings settings)
    : settings_(std::move(settings)),
      max_length_(longest_sequence(settings_)),
      cache_(make_cache(settings_)) {
  settings_.max_blocks = std::max(settings_.max_blocks, settings_.cache.blocks);
}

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
  if (!sequence.planned) retire(sequence);  // Otherwise commit() does.
}

void Scheduler::flush_cache(const std::string& salt_prefix, ClearDone done) {
  loads_.give_up_under(salt_prefix);
  cache_->flush(salt_prefix);
  const auto owner = salt_prefix.empty() ? std::nullopt : std::optional(owner_of(salt_prefix));
  cache_->tiers().clear(owner, std::move(done));
}

void Scheduler::retain(const Retention& retention) {
  cache_->shelter(retention.cache_salt, retention.tokens, raw(retention.kind), retention.duration);
}

bool Scheduler::poll_tiers() {
  std::vector<TierStack::EndedLoad> ended;
  const bool busy = cache_->tiers().poll(ended);
  if (!ended.empty()) loads_.take(ended);
  return busy;
}

const StepPlan& Scheduler::plan() {
  expect(planned_.empty(), "a step is committed before the next is planned");
  expect(!has_drafts(), "a step's drafts are verified before the next step is planned");
  retired_.clear();
  plan_.mappings.clear();
  plan_.mapped_blocks.clear();
  plan_.copies.clear();
  plan_.chunks.clear();
  plan_.snapshots.clear();
  prefill_budget_ = settings_.max_prefill_length;

  started_.clear();
  plan_masks();
  waiting_.wake_followers(*cache_, running_);
  waiting_.note_prefills(running_);
  make_way();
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
  if (!short_of_memory) plan_drafts();
  cache_->hand_over_freed_blocks(plan_);
  expect(!planned_.empty() || !owed_.empty() || loads_.waiting() > 0 || idle() ||
             mask_budget_.holds_any(),
         "some request advances in every step");
  return plan_;
}

// A sequence whose sample went unused has computed its last token, and can do that again only by
// being admitted again.
void Scheduler::plan_masks() {
  mask_budget_.begin_step(running_);
  for (std::size_t i = running_.size(); i-- > 0;) {
    Sequence& sequence = *running_[i];
    if (!sequence.due && !sequence.masks.held && sequence.uncomputed() == 0) preempt(sequence);
  }
}

// On shortage: evict, shrink the chunk, wait, preempt. Returns whether there was memory for all.
bool Scheduler::plan_running() {
  bool enough = true;
  for (std::size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    if (sequence.uncomputed() == 0) continue;  // Its last result is on its way.
    if (sequence.masks.held) continue;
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

// All of its tenant's share, or half if someone with a lower priority or far less to do is behind:
// a long prefill must not keep a short one from its first token.
int Scheduler::prefill_share(std::size_t index) const {
  const auto is_more_urgent = [&](const Sequence* other) {
    if (!other || (other->lease && other->uncomputed() <= 1)) return false;
    if (other->tenant() != running_[index]->tenant()) return false;
    if (other->priority() < running_[index]->priority()) return true;
    const int left = other->lease ? other->uncomputed() : other->length() - other->expected_hit;
    return 2 * left <= running_[index]->uncomputed();
  };
  const bool yields = is_more_urgent(next_to_admit()) ||
                      std::ranges::any_of(std::span(running_).subspan(index + 1), is_more_urgent);
  const int share = tenant_share(index);
  return yields ? (share + 1) / 2 : share;
}

// Frees the blocks for up to `wanted` more tokens, and returns for how many.
int Scheduler::make_room(Sequence& sequence, int wanted) {
  Lease& lease = *sequence.lease;
  for (int size = wanted; size > 0; size /= 2) {
    const std::int64_t blocks = lease.blocks_needed(lease.computed() + size);
    if (cache_->make_room(blocks)) return size;
    if (loads_.give_up() && cache_->make_room(blocks)) return size;
    if (blocks > cache_->available_blocks()) continue;
    lease.reclaim();
    if (cache_->make_room(blocks)) return size;
  }
  return 0;
}

void Scheduler::add_chunk(Sequence& sequence, int size) {
  sequence.lease->extend(sequence.lease->computed() + size, plan_);
  sequence.describe(size, plan_.chunks.emplace_back());
  sequence.planned = true;
  planned_.push_back(&sequence);
}

void Scheduler::commit() {
  expect(owed_.empty(), "a step's result is accepted before the next step is committed");
  loads_.start();
  int results = 0;
  committed_ = {.chunks = static_cast<int>(planned_.size())};
  for (int i = 0; i < std::ssize(planned_); ++i) {
    Sequence& sequence = *planned_[i];
    Chunk& chunk = plan_.chunks[i];
    sequence.planned = false;
    sequence.advance(chunk);
    sequence.complete(chunk, results, mask_budget_, events_);
    results += chunk.scored() + chunk.sampled();
    committed_.rows += chunk.size();
    committed_.drafted += chunk.drafted();
    waiting_.count_work(chunk.size());
    if (sequence.ended || sequence.aborted) {
      retire(sequence);
    } else {
      owed_.push_back(&sequence);
    }
  }
  totals_.computed_tokens += committed_.rows;
  totals_.drafted_tokens += committed_.drafted;
  if (!planned_.empty()) ++totals_.steps;
  planned_.clear();
  if (settings_.check_cache) audit();
}

void Scheduler::accept(const StepResult& result, StepTime took) {
  if (settings_.speculation == Speculation::kAuto) meter_.record(committed_, took);
  committed_ = {};
  for (Sequence* sequence : owed_) {
    totals_.accepted_tokens += sequence->accept(result, events_);
    if (sequence->ended && !sequence->planned) retire(*sequence);
  }
  owed_.clear();
}

// The one path by which a sequence gives up its memory: at its end, abort or preemption.
void Scheduler::stop_running(Sequence& sequence) {
  waiting_.stop(sequence);
  if (sequence.lease) sequence.lease->finish(sequence.tokens().first(sequence.lease->computed()));
  sequence.lease.reset();
}

void Scheduler::preempt(Sequence& victim) {
  std::erase(running_, &victim);
  stop_running(victim);
  waiting_.put_back(victim);
  ++totals_.preemptions;
}

void Scheduler::retire(Sequence& sequence) {
  if (!sequence.ended) events_.push_back(sequence.last_event(FinishReason::kAborted));
  if (sequence.due) std::erase(owed_, &sequence);
  if (std::erase(running_, &sequence) > 0) {
    if (sequence.lease && settings_.speculation != Speculation::kOff) {
      sequence.lease->share_reply(sequence.tokens().subspan(sequence.prompt_length()));
    }
    stop_running(sequence);
  } else {
    loads_.forget(sequence);
    waiting_.remove(sequence);
  }
  retired_.push_back(std::move(sequences_.extract(sequence.id()).mapped()));
}

std::string Scheduler::refuse_size(int blocks) const {
  const std::int64_t least = peak_blocks(settings_.cache, max_length_, 1);
  if (blocks < least) {
    return "a request of " + std::to_string(max_length_) + " tokens (--max-seq-len) needs " +
           std::to_string(least) + " blocks, but that size has " + std::to_string(blocks);
  }
  if (blocks > settings_.max_blocks) {
    return "that size has " + std::to_string(blocks) + " blocks, but there is room for " +
           std::to_string(settings_.max_blocks);
  }
  return {};
}

PoolChange Scheduler::resize(int blocks) {
  expect(planned_.empty() && owed_.empty(), "the pool is resized between steps");
  if (blocks < settings_.cache.blocks) loads_.give_up();
  std::optional<PoolChange> change;
  while (!(change = cache_->resize(blocks))) {
    expect(!running_.empty(), "with nothing running, everything can be evicted");
    preempt_youngest();
  }
  settings_.cache.blocks = blocks;
  return *std::move(change);
}

void Scheduler::audit() {
  std::vector<const Lease*> leases;
  leases.reserve(running_.size());
  for (const Sequence* sequence : running_) leases.push_back(&*sequence->lease);
  ++totals_.integrity_checks;
  audit_cache(*cache_, leases, loads_.all());
}

void Scheduler::rebuild(const std::string& why) {
  ++totals_.integrity_failures;
  cache_->flush();  // So that no lease touches a tree that cannot be trusted.
  end_all(FinishReason::kFailed, "the cache failed its integrity check and was rebuilt: " + why);
  cache_ = make_cache(settings_);
  cache_->tiers().discard();  // A wrong page there would outlast a restart.
}

void Scheduler::end_all(FinishReason reason, const std::string& error) {
  for (const auto& [id, sequence] : sequences_) {
    if (!sequence->ended) events_.push_back(sequence->last_event(reason, error));
  }
  loads_.give_up();
  waiting_.clear();
  running_.clear();
  planned_.clear();
  owed_.clear();
  committed_ = {};
  refusal_.reset();
  sequences_.clear();
  retired_.clear();
}

void Scheduler::read_status(SchedulerStatus& status) const {
  status = totals_;
  status.running = static_cast<int>(running_.size());
  status.waiting = waiting_.size() + loads_.waiting();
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
  for (const Tier* tier : settings_.tiers) status.tiers.push_back(tier->status());
}

}  // namespace oriel
