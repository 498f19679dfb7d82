// How prefill is sized beside streams, and shared between prompts.

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/scheduler/devices.h"
#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

SchedulerSettings pacing(int chunk, const StepCosts& assumed = kCpuCosts) {
  SchedulerSettings limits = settings({kFull}, 64, 2000, chunk);
  limits.check_cache = false;
  limits.speculation = Speculation::kOff;
  limits.costs = assumed;
  return limits;
}

// A rig on a made-up device, which tells the scheduler of its times with noise.
struct TimedRig : Rig {
  TimedRig(const SchedulerSettings& limits, const MadeUpDevice& device, bool overlaps = false)
      : Rig(limits, 1000, overlaps) {
    timer = [this, device](const StepPlan& plan) {
      times.push_back(device.time_of(plan).count());
      // The first step is cold, and something holds up one in fifty of the others.
      const bool late = times.size() == 1 || random() % 50 == 0;
      return StepTime(times.back() * (late ? 20 : 0.9 + static_cast<double>(random() % 20) / 100));
    };
  }

  const Answer& start_stream() {
    const Answer& stream = add({text(0, 30), 100'000});
    while (stream.generated() < 20) step();
    return stream;
  }

  // The true times of the steps until `answer` has ended, sorted.
  std::vector<double> times_until(const Answer& answer) {
    times.clear();
    wait_for(answer);
    std::ranges::sort(times);
    return times;
  }

  std::mt19937 random{1};
  std::vector<double> times;
};

double sum_of(const std::vector<double>& times) {
  return std::accumulate(times.begin(), times.end(), 0.0);
}

struct Trade {
  double slowdown;  // Of the stream's steps, at the 90th percentile.
  double speed;     // Of the prefill, as a part of what it has alone.
};

Trade trade_on(const MadeUpDevice& device, const SchedulerSettings& limits, Position prompt,
               bool overlaps = false) {
  TimedRig rig(limits, device, overlaps);
  const Answer& stream = rig.start_stream();
  const double usual = rig.times.back();
  const std::vector<double> beside = rig.times_until(rig.add({text(1, prompt)}));
  rig.abort(stream);
  rig.drain();
  const std::int64_t steps = rig.status().steps;
  const std::vector<double> alone = rig.times_until(rig.add({text(2, prompt)}));
  CHECK(rig.status().steps - steps ==
        (prompt + limits.max_prefill_length - 1) / limits.max_prefill_length);
  return {beside[beside.size() * 9 / 10] / usual, sum_of(alone) / sum_of(beside)};
}

TEST_CASE("beside a long prefill a stream keeps its pace, whatever was assumed of the device") {
  const bool overlaps = GENERATE(false, true);
  const StepCosts assumed = GENERATE(kCpuCosts, kGpuCosts);
  for (const Trade trade : {trade_on(kSmallCpu, pacing(512, assumed), 6000, overlaps),
                            trade_on(kLargeGpu, pacing(4096, assumed), 60'000, overlaps)}) {
    CHECK(trade.slowdown < 15);
    CHECK(trade.speed > 0.75);
  }
}

TEST_CASE("the flag sets the trade between streams and prefill") {
  SchedulerSettings limits = pacing(512);
  for (const float most : {5.0F, 40.0F}) {
    limits.max_stream_slowdown = most;
    const double slowdown = trade_on(kSmallCpu, limits, 4000).slowdown;
    CHECK((slowdown > 0.7 * most && slowdown < 1.5 * most));
  }
  limits.max_stream_slowdown.reset();
  CHECK(trade_on(kSmallCpu, limits, 4000).slowdown > 140);
}

TEST_CASE("where any prefill at all is dear, chunks stay large enough to be worth it") {
  SchedulerSettings limits = pacing(4096, kGpuCosts);
  CHECK(trade_on(kOffloadedExperts, limits, 20'000).speed < 0.1);
  limits.least_prefill_length = least_prefill_length(true, true, true);
  CHECK(trade_on(kOffloadedExperts, limits, 20'000).speed > 0.25);
}

TEST_CASE("the first chunks of a turn deep in a cached context are sized for that depth") {
  TimedRig rig(pacing(512), kSmallCpu);
  const Tokens history = rig.run({text(1, 8000), 1}).tokens;
  rig.start_stream();
  const double usual = rig.times.back();
  rig.run({text(2, 300)});
  CHECK(rig.times_until(rig.add({history + text(3, 200)})).back() < 15 * usual);
}

TEST_CASE("a short prompt's first token waits neither for giants nor for their dear tokens") {
  const int tenant = GENERATE(0, 1);
  TimedRig rig(pacing(512), kSmallCpu);
  const Answer& giant = rig.add({.prompt = text(1, 20'000), .priority = -1});
  rig.add({.prompt = text(2, 20'000), .priority = -1});
  while (giant.computed < 16'000) rig.step();
  const double giants_step = rig.times.back();
  const auto times = rig.times_until(rig.add({.prompt = text(3, 100), .tenant = tenant}));
  CHECK(times.size() == 1);
  CHECK(times.back() < giants_step / 4);
}

TEST_CASE("tenants share prefill by its time, and not by its tokens") {
  TimedRig rig(pacing(512), kSmallCpu);
  const Answer& deep = rig.add({text(1, 20'000)});
  while (deep.computed < 16'000) rig.step();
  const int before = deep.work;
  const Answer& shallow = rig.add({.prompt = text(2, 2000), .tenant = 1});
  for (int i = 0; i < 4; ++i) rig.step();
  CHECK(deep.work > before + 4 * PrefillBudget::kLeastChunk);
  CHECK(shallow.work > 3 * (deep.work - before));
}

TEST_CASE("when a step is too small for all tenants, they take turns") {
  Rig rig(pacing(16));
  for (int i = 0; i < 6; ++i) rig.add({.prompt = text(i, 1000), .tenant = i});
  for (int i = 0; i < 30; ++i) rig.step();
  for (const Answer& answer : rig.answers()) CHECK(answer.work >= 30 * 16 / 6 - 8);
}

TEST_CASE("an endless flood of short, urgent prompts takes only its part from a long one") {
  Rig rig(pacing(60));
  const Answer& long_prompt = rig.add({text(0, 1000)});
  int steps = 0;
  for (; !long_prompt.finish; ++steps) {
    REQUIRE(steps <= 1000 / 20);
    rig.step();
    for (int i = 0; i < 8; ++i) rig.add({.prompt = text(1 + 8 * steps + i, 10), .priority = -1});
  }
  CHECK(steps > 1000 / 30);
}

}  // namespace
}  // namespace oriel::test
