// Continuous batching, as a deterministic state machine: requests and step results go in, plans and
// events come out. It reads no clock and starts no thread.
//
// A step is `plan`, then `commit` once the runner has started it, then `accept` of its result. The
// next step may be planned before that `accept`, but not committed. After a step with drafts it
// may not be planned either.
//
// Running sequences are served oldest first, and the oldest is never preempted. So it always
// advances. A victim is never already in the plan.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "kvcache/cache.h"
#include "scheduler/loads.h"
#include "scheduler/request.h"
#include "scheduler/sequence.h"
#include "scheduler/settings.h"
#include "scheduler/status.h"
#include "scheduler/waiting_queue.h"

namespace oriel {

class Scheduler {
 public:
  explicit Scheduler(SchedulerSettings settings);

  // These may be called at any time, also while a step is in flight. Ids must rise.
  void add(RequestId id, Request request);
  void abort(RequestId id);
  // As in Engine. `done` is called once the tiers have forgotten their pages too.
  void flush_cache(const std::string& salt_prefix, ClearDone done);
  void retain(const Retention& retention);
  void set_time(Seconds time) { cache_->set_time(time); }
  // Moves the tiers' work along, and returns whether any remains.
  bool poll_tiers();

  [[nodiscard]] bool idle() const { return sequences_.empty(); }

  // The next step. It has no chunk only while a result, a load or a mask is awaited.
  const StepPlan& plan();
  // Gives the cache the step's tokens, and completes the plan for Runner::sample.
  void commit();
  // `took` is how long the step has taken, if it was timed.
  void accept(const StepResult& result, StepTime took = {});
  // Whether the committed step's result must be accepted before the next step is planned.
  [[nodiscard]] bool has_drafts() const { return committed_.drafted > 0; }

  // Why the pool cannot have this many blocks, or empty if it can.
  [[nodiscard]] std::string refuse_size(int blocks) const;
  // Evicts, then preempts, until everything fits. No step may be in flight.
  [[nodiscard]] PoolChange resize(int blocks);

  // What has happened since the caller last emptied it.
  [[nodiscard]] std::vector<Event>& events() { return events_; }
  // Those that the last plan admitted for the first time.
  [[nodiscard]] const std::vector<RequestId>& started() const { return started_; }
  // How many sequences can run: those that do, if others are left waiting.
  [[nodiscard]] int batch_size() const {
    return waiting_.front() ? static_cast<int>(running_.size()) : settings_.max_running_requests;
  }

  // Throws BrokenInvariant if the cache's books do not balance.
  void audit();
  // The answer to a BrokenInvariant from any method: fails every request, and starts a new cache.
  void rebuild(const std::string& why);
  // Ends every request without touching the cache's contents.
  void end_all(FinishReason reason, const std::string& error);

  void read_status(SchedulerStatus& status) const;
  [[nodiscard]] const Cache& cache() const { return *cache_; }

 private:
  // Why the front of the queue was last refused, so that it is not matched again at every step.
  struct Refusal {
    RequestId request{};
    int available_blocks = 0;
    std::size_t running = 0;
    int loading = 0;
  };

  // scheduler.cpp
  void plan_masks();
  bool plan_running();
  [[nodiscard]] int prefill_share(std::size_t index) const;
  int make_room(Sequence& sequence, int wanted);
  void add_chunk(Sequence& sequence, int size);
  void stop_running(Sequence& sequence);
  void preempt_youngest() { preempt(*running_.back()); }
  void preempt(Sequence& victim);
  void retire(Sequence& sequence);

  // speculation.cpp
  void plan_drafts();

  // admission.cpp
  void make_way();
  [[nodiscard]] int tenant_share(std::size_t index) const;
  [[nodiscard]] Sequence* next_to_admit() const;
  bool admit(Sequence& sequence);
  std::optional<bool> load(Sequence& sequence, const Match& match, Stored stored);
  int first_chunk(Sequence& sequence);
  void count(const Sequence& sequence);
  [[nodiscard]] bool alone() const { return running_.empty() && loads_.waiting() == 0; }
  [[nodiscard]] bool fits_beside_running(std::int64_t blocks) const;
  [[nodiscard]] Position headroom_end(const Sequence& sequence) const;
  [[nodiscard]] std::int64_t blocks_to_come(const Sequence& sequence) const;

  SchedulerSettings settings_;
  Position max_length_;
  std::unique_ptr<Cache> cache_;
  std::unordered_map<RequestId, std::unique_ptr<Sequence>> sequences_;
  std::vector<std::unique_ptr<Sequence>> retired_;  // Ended, but the plan may point into them.
  WaitingQueue waiting_;
  Loads loads_{waiting_};
  std::vector<Sequence*> running_;  // Oldest first.
  std::optional<Refusal> refusal_;
  std::vector<RequestId> started_;

  StepPlan plan_;
  std::vector<Sequence*> planned_;  // One for each chunk of the step that is not yet committed.
  std::vector<Sequence*> owed_;     // Those to whom the committed step owes its result.
  int prefill_budget_ = 0;
  StepSize committed_;  // Until its result is accepted.
  MaskBudget mask_budget_;
  CostMeter meter_{settings_.costs};

  std::vector<Event> events_;
  SchedulerStatus totals_;
};

}  // namespace oriel
