// Costly masks delay only their own requests. The rig checks that they change no token.
#include <algorithm>
#include <random>

#include "scheduler/mask_budget.h"
#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

constexpr std::int64_t kCostlyMask = 1'000'000;

Ask masked_ask(int name, int max_tokens, MaskCosts costs, int tenant = 0) {
  return {.prompt = text(name, 5),
          .max_tokens = max_tokens,
          .masked = true,
          .mask_costs = costs,
          .tenant = tenant};
}

int steps_until_end(Rig& rig, const Answer& answer) {
  int steps = 0;
  for (; !answer.finish && steps < 100'000; ++steps) rig.step();
  return steps;
}

}  // namespace

TEST_CASE("a stream with usual masks gets a token in every step beside many costly ones") {
  constexpr int kCostly = 32;
  constexpr int kSteps = 300;
  const bool overlaps = GENERATE(false, true);
  Rig rig(settings({kFull}, 4, 2000, 512), 1000, overlaps);
  // They are of the stream's own tenant, they are older, and all turn costly in the same step.
  for (int i = 0; i < kCostly; ++i) rig.add(masked_ask(i, 12, {kCostlyMask, 0, 8}));
  const Answer& stream = rig.add(masked_ask(kCostly, kSteps + 10, {8'000, 100}));
  for (int i = 0; i < 3; ++i) rig.step();

  const std::int64_t usual = (kCostly + 1) * MaskBudget::kOwnSteps + MaskBudget::kSharedSteps;
  for (int i = 0; i < kSteps; ++i) {
    const int generated = stream.generated();
    const std::int64_t work = rig.mask_work;
    rig.step();
    REQUIRE(stream.generated() == generated + 1);
    REQUIRE(rig.mask_work - work <= usual + kCostlyMask + (overlaps ? MaskBudget::kDebtSteps : 0));
  }
  CHECK(rig.mask_work <= kSteps * usual);
  rig.close();
}

TEST_CASE("tokens that are costly to take are paid for like masks") {
  Rig rig(settings({kFull}, 4, 2000), 1000, GENERATE(false, true));
  rig.add(masked_ask(0, 1000, {0, kCostlyMask}));
  const int steps = steps_until_end(rig, rig.add({.prompt = text(1, 5), .max_tokens = 100}));
  CHECK(steps <= 102);
  CHECK(rig.mask_work <=
        steps * (MaskBudget::kOwnSteps + MaskBudget::kSharedSteps) + 2 * kCostlyMask);
}

TEST_CASE("a tenant's many costly masks leave another tenant its half of the work") {
  const auto steps_beside = [](int tenant) {
    Rig rig(settings({kFull}, 4, 4000, 512));
    for (int i = 0; i < 32; ++i) rig.add(masked_ask(i, 200, {kCostlyMask}, tenant));
    return steps_until_end(rig, rig.add(masked_ask(32, 50, {MaskBudget::kSharedSteps / 3}, 1)));
  };
  CHECK(steps_beside(0) <= 100);
  CHECK(steps_beside(1) >= 200);
}

TEST_CASE("a few masks well above the usual cost lose no step and cause no preemption") {
  Rig rig(settings({kFull}, 4, 2000), 1000, GENERATE(false, true));
  for (int i = 0; i < 3; ++i) rig.add(masked_ask(i, 50, {60'000}));
  CHECK(steps_until_end(rig, rig.add(masked_ask(3, 50, {60'000}))) <= 51);
  CHECK(rig.status().preemptions == 0);
}

TEST_CASE("masks that are broken off change no token, with drafts, aborts and little memory") {
  const bool overlaps = GENERATE(false, true);
  const bool has_state = GENERATE(false, true);
  for (unsigned seed = 0; seed < 10; ++seed) {
    std::minstd_rand random(seed + 1);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    SchedulerSettings chosen =
        settings({kFull, has_state ? kState : window(6)}, 4, 60 + below(200));
    chosen.speculation = Speculation::kOn;
    chosen.costs = kFreeRows;
    Rig rig(chosen, 8, overlaps, 90);
    for (int i = 0; i < 30; ++i) {
      const MaskCosts costs{below(3) * below(1'500'000), below(2) * below(100'000), below(10)};
      Ask ask = masked_ask(below(5), 1 + below(20), costs, below(2));
      ask.score_prompt = below(5) == 0;
      rig.add(ask);
      for (int steps = below(8); steps > 0; --steps) rig.step();
      if (const Answer& one = rig.answers()[below(i + 1)]; !one.finish && below(6) == 0) {
        rig.abort(one);
      }
    }
    rig.close();
  }
}

}  // namespace oriel::test
