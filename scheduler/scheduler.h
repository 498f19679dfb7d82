// Continuous batching, as a deterministic state machine: requests and step results go in, plans and
// events come out. It reads no clock and starts no thread.
//
// Running sequences are served oldest first, and only a younger one is ever preempted. So the
// oldest always advances, and a victim is never already in the plan.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "kvcache/cache.h"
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
  void flush_cache() { cache_->flush(); }

  [[nodiscard]] bool idle() const { return sequences_.empty(); }

  // The next step, which is never empty. The scheduler must not be idle, nor a step in flight.
  const StepPlan& plan();
  void commit(const StepResult& result);

  // What has happened since the caller last emptied it.
  [[nodiscard]] std::vector<Event>& events() { return events_; }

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
  };

  bool plan_running();
  [[nodiscard]] int prefill_share(std::size_t index) const;
  [[nodiscard]] Sequence* next_to_admit() const;
  bool admit(Sequence& sequence);
  [[nodiscard]] std::int64_t blocks_to_come(const Sequence& sequence) const;
  int make_room(Sequence& sequence, int wanted);
  void add_chunk(Sequence& sequence, int size);
  void stop_running(Sequence& sequence);
  void preempt_youngest();

  SchedulerSettings settings_;
  Position max_length_;
  std::unique_ptr<Cache> cache_;
  std::unordered_map<RequestId, std::unique_ptr<Sequence>> sequences_;
  WaitingQueue waiting_;
  std::vector<Sequence*> running_;  // Oldest first.
  std::optional<Refusal> refusal_;

  StepPlan plan_;
  std::vector<Sequence*> planned_;  // One for each chunk of the step in flight.
  int prefill_budget_ = 0;

  std::vector<Event> events_;
  SchedulerStatus totals_;
};

}  // namespace oriel
