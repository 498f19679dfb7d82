// The engine thread, which alone touches the scheduler, the cache and the runner. Every method here
// may be called from any thread, and none waits for a step.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/request.h"
#include "scheduler/settings.h"
#include "scheduler/status.h"
#include "step/runner.h"

namespace oriel {

struct TreeOutline;

class Engine {
 public:
  // Called on the engine thread, so it must hand the event on and return.
  using Sink = std::function<void(Event&&)>;
  // The same, once an operation is over. It is given the reason for a failure, or nothing.
  using Done = std::function<void(const std::string& error)>;

  struct Submission {
    Request request;
    Sink sink;
    std::function<void()> on_start;  // Called as the sink is, when the request first runs.
  };

  // What tells a stalled engine from a slow one.
  struct Pulse {
    bool has_work = false;
    std::int64_t progress = 0;  // Changes with each step, and each page that a tier gives back.
    std::chrono::nanoseconds computed{};  // The thread's processor time, if it is in a step.
  };

  // `runner` must outlive the engine.
  Engine(const SchedulerSettings& settings, Runner& runner);
  // Ends unfinished requests as aborted, then joins the thread.
  ~Engine();

  // The requests reach the scheduler together. Each sink gets exactly one event with `finish`.
  std::vector<RequestId> submit(std::vector<Submission> submissions);

  // Takes effect before the next step. Does nothing if the request has finished.
  void abort(RequestId request);

  // Forgets what is cached under the salts that begin with `salt_prefix`, in the tiers too. That is
  // an API key's, or empty for everything. Running requests go on unharmed, and nothing that they
  // computed under those salts is matched afterwards.
  void flush_cache(std::string salt_prefix, ClearDone done);

  // Takes effect on whatever is cached of its tokens.
  void retain(Retention retention);

  // Gives the pool this many blocks. No request fails for it, though some may be preempted.
  void resize_cache(int blocks, Done done);

  // Between two steps, gives `done` the tree's shape under the salts that begin with `salt_prefix`.
  void outline_cache(std::string salt_prefix, std::function<void(TreeOutline)> done);

  // As of the last step, and current by the time that step's events reach their sinks.
  [[nodiscard]] SchedulerStatus status() const;

  [[nodiscard]] Pulse pulse() const;

  // How many sequences can run: those that do, if the last step left others waiting.
  [[nodiscard]] int batch_size() const;

  // Why the runner failed, if it has. Every request then ends as kFailed.
  [[nodiscard]] std::optional<std::string> failure() const;

  // Sets `failure`, for a runner that may never return. Sinks then hear nothing until it does.
  void fail(std::string why);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace oriel
