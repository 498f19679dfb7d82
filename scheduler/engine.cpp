#include "scheduler/engine.h"

#include <spdlog/spdlog.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>
#include <variant>

#include "scheduler/scheduler.h"

namespace oriel {
namespace {

// The audit walks the whole cache, so it waits for a pause longer than a client's turn-around.
constexpr std::chrono::milliseconds kIdleBeforeAudit{500};

struct Add {
  RequestId id;
  Engine::Submission submission;
};
struct Abort {
  RequestId id;
};
struct Flush {
  std::function<void()> done;
};
using Command = std::variant<Add, Abort, Flush>;

}  // namespace

class Engine::Loop {
 public:
  Loop(const SchedulerSettings& settings, Runner& runner) : scheduler_(settings), runner_(&runner) {
    scheduler_.read_status(status_);
    thread_ = std::thread([this] { run(); });
  }

  ~Loop() {
    post([this] { stopping_ = true; });
    thread_.join();
  }

  std::vector<RequestId> submit(std::vector<Submission> submissions) {
    std::vector<RequestId> ids;
    post([&] {
      for (Submission& submission : submissions) {
        ids.push_back(RequestId{++last_id_});
        inbox_.emplace_back(Add{ids.back(), std::move(submission)});
      }
    });
    return ids;
  }

  void send(Command command) {
    post([&] { inbox_.push_back(std::move(command)); });
  }

  SchedulerStatus status() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  std::optional<std::string> failure() const {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

 private:
  template <typename Change>
  void post(Change change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    wake_.notify_one();
  }

  void run() {
    for (bool stopping = false; !stopping;) {
      stopping = take_commands();
      for (Command& command : commands_) guarded([&] { apply(command); });
      if (stopping) scheduler_.end_all(FinishReason::kAborted, {});
      if (failure_) scheduler_.end_all(FinishReason::kFailed, *failure_);
      if (!commands_.empty() || stopping) publish();
      commands_.clear();

      if (!scheduler_.idle()) {
        guarded([this] { step(); });
      } else if (std::exchange(audit_due_, false)) {
        guarded([this] { scheduler_.audit(); });
      }
      publish();
    }
  }

  // Waits if there is nothing to do. Returns whether the engine is to stop.
  bool take_commands() {
    std::unique_lock lock(mutex_);
    const auto has_work = [this] { return stopping_ || !inbox_.empty() || !scheduler_.idle(); };
    if (audited_) {
      wake_.wait(lock, has_work);
    } else if (!wake_.wait_for(lock, kIdleBeforeAudit, has_work)) {
      audited_ = audit_due_ = true;
    }
    commands_.swap(inbox_);
    return stopping_;
  }

  void apply(Command& command) {
    if (Add* add = std::get_if<Add>(&command)) {
      sinks_.emplace(add->id, std::move(add->submission.sink));
      scheduler_.add(add->id, std::move(add->submission.request));
    } else if (const Abort* abort = std::get_if<Abort>(&command)) {
      scheduler_.abort(abort->id);
    } else {
      scheduler_.flush_cache();
      publish();
      std::get<Flush>(command).done();
    }
  }

  void step() {
    audited_ = false;
    const StepPlan& plan = scheduler_.plan();
    publish_status();
    try {
      runner_->run(plan, result_);
    } catch (const std::exception& error) {
      spdlog::error("the model failed: {}", error.what());
      scheduler_.end_all(FinishReason::kFailed, error.what());
      const std::lock_guard lock(mutex_);
      failure_ = error.what();
      return;
    }
    scheduler_.commit(result_);
  }

  // A fault in the cache's books costs what is cached and in flight, but never the server.
  template <typename Action>
  void guarded(Action action) {
    try {
      action();
    } catch (const std::exception& error) {
      spdlog::error("rebuilding the cache: {}", error.what());
      scheduler_.rebuild(error.what());
    }
  }

  void publish_status() {
    const std::lock_guard lock(mutex_);
    scheduler_.read_status(status_);
  }

  void publish() {
    publish_status();
    for (Event& event : scheduler_.events()) {
      const auto sink = sinks_.find(event.request);
      if (sink == sinks_.end()) continue;  // A rebuild has ended it a second time.
      const bool last = event.finish.has_value();
      sink->second(std::move(event));
      if (last) sinks_.erase(sink);
    }
    scheduler_.events().clear();
  }

  // The engine thread's own.
  Scheduler scheduler_;
  Runner* runner_;
  StepResult result_;
  std::vector<Command> commands_;
  std::unordered_map<RequestId, Sink> sinks_;
  bool audited_ = true;
  bool audit_due_ = false;

  // Shared, under the mutex.
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Command> inbox_;
  std::uint64_t last_id_ = 0;
  bool stopping_ = false;
  SchedulerStatus status_;
  std::optional<std::string> failure_;  // Only the engine thread writes it.

  std::thread thread_;
};

Engine::Engine(const SchedulerSettings& settings, Runner& runner)
    : loop_(std::make_unique<Loop>(settings, runner)) {}

Engine::~Engine() = default;

std::vector<RequestId> Engine::submit(std::vector<Submission> submissions) {
  return loop_->submit(std::move(submissions));
}

void Engine::abort(RequestId request) { loop_->send(Abort{request}); }

void Engine::flush_cache(std::function<void()> done) { loop_->send(Flush{std::move(done)}); }

SchedulerStatus Engine::status() const { return loop_->status(); }

std::optional<std::string> Engine::failure() const { return loop_->failure(); }

}  // namespace oriel
