// The engine thread, and what happens when something goes wrong beneath it.

#include "scheduler/engine.h"

#include <chrono>
#include <functional>
#include <future>
#include <limits>
#include <thread>

#include "config/error.h"
#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

// A HashRunner whose results a test can spoil. Each test runs with and without overlap.
class SpoiledRunner : public HashRunner {
 public:
  explicit SpoiledRunner(const SchedulerSettings& limits)
      : HashRunner(limits.cache, 1000, GENERATE(false, true)) {}

  void collect(StepResult& result) override {
    HashRunner::collect(result);
    if (spoil) spoil(result);
  }
  void resize(const PoolChange& change) override {
    if (change.blocks > most_blocks) throw Error("out of memory");
    HashRunner::resize(change);
  }

  int most_blocks = std::numeric_limits<int>::max();
  std::function<void(StepResult&)> spoil;
};

// Its futures hold each request's last event.
class Caller {
 public:
  explicit Caller(Engine& engine) : engine_(&engine) {}

  std::future<Event> prepare(Tokens prompt, int max_tokens,
                             std::unique_ptr<TokenConstraint> constraint = {}) {
    auto end = std::make_shared<std::promise<Event>>();
    pending_.push_back({{.prompt = std::move(prompt),
                         .max_tokens = max_tokens,
                         .constraint = std::move(constraint)},
                        [end](Event&& e) {
                          if (e.finish) end->set_value(std::move(e));
                        }});
    return end->get_future();
  }
  std::vector<RequestId> submit() { return engine_->submit(std::exchange(pending_, {})); }
  Event complete(Tokens prompt) {
    std::future<Event> end = prepare(std::move(prompt), 3);
    submit();
    return end.get();
  }

 private:
  Engine* engine_;
  std::vector<Engine::Submission> pending_;
};

const SchedulerSettings& engine_settings() {
  static const SchedulerSettings limits = settings({kFull, window(16)}, 16, 100'000);
  return limits;
}

TEST_CASE("the engine answers callers on many threads") {
  SpoiledRunner runner(engine_settings());
  Engine engine(engine_settings(), runner);
  std::vector<std::future<int>> threads;
  threads.reserve(4);
  for (int name = 0; name < 4; ++name) {
    threads.push_back(std::async(std::launch::async, [&engine, name] {
      Caller caller(engine);
      int cached = 0;
      for (int i = 0; i < 20; ++i) cached += caller.complete(text(name, 50)).cache_report.reused;
      return cached;
    }));
  }
  for (std::future<int>& thread : threads) CHECK(thread.get() == 19 * 49);
  CHECK(engine.status().prompt_tokens == 80 * 50);
}

TEST_CASE("an abort ends one request, and stopping the engine ends the rest") {
  SpoiledRunner runner(engine_settings());
  std::future<Event> left;
  {
    Engine engine(engine_settings(), runner);
    Caller caller(engine);
    std::future<Event> aborted = caller.prepare(text(0, 5), 500'000);
    left = caller.prepare(text(1, 5), 500'000);
    engine.abort(caller.submit().front());
    CHECK(aborted.get().finish == FinishReason::kAborted);
    CHECK(engine.status().running + engine.status().waiting == 1);
  }
  CHECK(left.get().finish == FinishReason::kAborted);
}

TEST_CASE("a flush has taken effect when it is answered") {
  SpoiledRunner runner(engine_settings());
  Engine engine(engine_settings(), runner);
  Caller caller(engine);
  caller.complete(text(0, 50));
  std::promise<void> done;
  engine.flush_cache("", [&](const ClearResult&) { done.set_value(); });
  done.get_future().wait();
  CHECK(engine.status().free_blocks == engine.status().total_blocks);
  CHECK(caller.complete(text(0, 50)).cache_report.reused == 0);
}

TEST_CASE("the engine resizes the pool under a running request, or says why it cannot") {
  SchedulerSettings limits = engine_settings();
  limits.max_seq_len = 2000;
  limits.max_blocks = 300'000;
  SpoiledRunner runner(limits);
  runner.most_blocks = 200'000;
  Engine engine(limits, runner);
  const auto resize = [&](int blocks) {
    std::promise<std::string> done;
    engine.resize_cache(blocks, [&](const std::string& error) { done.set_value(error); });
    return done.get_future().get();
  };
  Caller caller(engine);
  std::future<Event> running = caller.prepare(text(0, 500), 1000);
  caller.submit();
  CHECK(resize(200'000).empty());
  CHECK(resize(200'001) == "out of memory");
  CHECK_THAT(resize(100), ContainsSubstring("--max-seq-len"));
  CHECK(resize(130).empty());
  CHECK(engine.status().total_blocks == 130);
  CHECK(running.get().finish == FinishReason::kLength);
}

TEST_CASE("an engine with nothing else to do sees a late load through") {
  FakeTier disk(TierKind::kDisk, 1000, {.lateness = 90});
  SchedulerSettings limits = engine_settings();
  limits.tiers = {&disk};
  Rig(limits).run({text(0, 100)});
  SpoiledRunner runner(limits);
  disk.attach(runner);
  Engine engine(limits, runner);
  CHECK(Caller(engine).complete(text(0, 100)).cache_report.reused == 99);
}

TEST_CASE("NaN in one request's logits fails that request alone") {
  SpoiledRunner runner(engine_settings());
  runner.spoil = [steps = 0](StepResult& result) mutable {
    if (++steps == 2) result.tokens.at(0).token = kNoToken;
  };
  Engine engine(engine_settings(), runner);
  Caller caller(engine);
  std::future<Event> spoiled = caller.prepare(text(0, 5), 9);
  std::future<Event> sound = caller.prepare(text(1, 5), 9);
  caller.submit();
  CHECK_THAT(spoiled.get().error, ContainsSubstring("NaN"));
  CHECK(sound.get().finish == FinishReason::kLength);
}

TEST_CASE("a constraint that throws fails its own request alone") {
  struct Broken : TokenConstraint {
    Verdict accept(Token /*token*/) override { throw Error("too deep"); }
  };
  SpoiledRunner runner(engine_settings());
  Engine engine(engine_settings(), runner);
  Caller caller(engine);
  std::future<Event> spoiled = caller.prepare(text(0, 5), 9, std::make_unique<Broken>());
  std::future<Event> sound = caller.prepare(text(1, 5), 9);
  caller.submit();
  CHECK(spoiled.get().error == "too deep");
  CHECK(sound.get().finish == FinishReason::kLength);
}

TEST_CASE("a mask that throws fails its own request alone") {
  struct Broken : TokenConstraint {
    Verdict accept(Token /*token*/) override { return Verdict::kContinue; }
    TokenMask mask() override { throw Error("too wide"); }
  };
  SpoiledRunner runner(engine_settings());
  Engine engine(engine_settings(), runner);
  Caller caller(engine);
  std::future<Event> spoiled = caller.prepare(text(0, 5), 9, std::make_unique<Broken>());
  std::future<Event> sound = caller.prepare(text(1, 5), 9);
  caller.submit();
  CHECK(spoiled.get().error == "too wide");
  CHECK(sound.get().finish == FinishReason::kLength);
}

TEST_CASE("a failed device fails every request, now and later, and nothing hangs") {
  SpoiledRunner runner(engine_settings());
  runner.spoil = [](StepResult&) { throw Error("the card fell off the bus"); };
  Engine engine(engine_settings(), runner);
  Caller caller(engine);
  CHECK(caller.complete(text(0, 5)).error == "the card fell off the bus");
  CHECK(caller.complete(text(1, 5)).finish == FinishReason::kFailed);
  CHECK(engine.failure() == "the card fell off the bus");
}

TEST_CASE("a broken invariant is counted, the cache is rebuilt, and the engine goes on") {
  SpoiledRunner runner(engine_settings());
  runner.spoil = [steps = 0](StepResult& result) mutable {
    if (++steps == 2) result.tokens.clear();
  };
  Engine engine(engine_settings(), runner);
  Caller caller(engine);
  CHECK_THAT(caller.complete(text(0, 50)).error, ContainsSubstring("rebuilt"));
  const Event next = caller.complete(text(0, 50));
  CHECK(next.finish == FinishReason::kLength);
  CHECK(next.cache_report.reused == 0);
  CHECK(engine.status().integrity_failures == 1);
  CHECK(!engine.failure());
}

TEST_CASE("an engine that does not check every step checks its cache when idle") {
  SchedulerSettings limits = engine_settings();
  limits.check_cache = false;
  SpoiledRunner runner(limits);
  Engine engine(limits, runner);
  Caller(engine).complete(text(0, 50));
  for (int waits = 0; engine.status().integrity_checks == 0; ++waits) {
    REQUIRE(waits < 6000);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  CHECK(engine.status().integrity_failures == 0);
}

TEST_CASE("the integrity check finds a handle that nobody accounts for") {
  Rig rig(engine_settings());
  rig.run({text(0, 50)});
  {
    const TreePage stray = rig.match(text(0, 20)).node->slots[1].page;
    CHECK_THROWS_WITH(rig.scheduler().audit(), ContainsSubstring("a page's count is its handles"));
  }
  rig.close();
}

TEST_CASE("the integrity check finds a tree that is out of order, and a rebuild replaces it") {
  Rig rig(engine_settings());
  rig.run({text(0, 50)});
  Node& node = *rig.match(text(0, 20)).node;
  switch (GENERATE(0, 1, 2, 3)) {
    case 0:
      ++node.pins;
      break;
    case 1:
      ++node.slots[1].holds;
      break;
    case 2:
      node.slots[0].page = {};
      break;
    default:
      node.tokens.pop_back();
  }
  CHECK_THROWS_AS(rig.scheduler().audit(), BrokenInvariant);
  rig.scheduler().rebuild("a test");
  CHECK(rig.run({text(0, 50)}).cached_tokens == 0);
  rig.close();
}

}  // namespace
}  // namespace oriel::test
