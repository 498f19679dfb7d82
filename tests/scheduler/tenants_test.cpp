// What fairness between tenants must not cost: shared prefill, steps, and a lone tenant's batch.

#include <algorithm>

#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

SchedulerSettings room_for(Position tokens) { return large_pool(tokens, 16); }

TEST_CASE("addresses that send one prefix at once compute it once") {
  const Position length = GENERATE(100, 3000);
  Rig rig(room_for(32'768));
  for (int i = 0; i < 8; ++i) rig.add({.prompt = text(0, length) + text(1 + i, 5), .tenant = i});
  rig.drain();
  CHECK(rig.status().cached_tokens == 7 * length);
  rig.close();
}

TEST_CASE("requests that share a prefix are preempted together, once") {
  const int choices = GENERATE(1, 4);
  Rig rig(room_for(8192), 1000, GENERATE(false, true));
  for (int i = 0; i < choices; ++i) {
    rig.add({.prompt = text(0, 6000), .max_tokens = 400, .sampled = true});
  }
  while (rig.answers().back().generated() == 0) rig.step();
  const Answer& other = rig.add({.prompt = text(1, 3900), .salt = 1, .tenant = 1});
  for (int i = 0; i < 20 && !other.first_begin; ++i) rig.step();
  CHECK(other.first_begin);
  rig.wait_for(other);
  for (int i = 0; i < 10; ++i) rig.step();
  CHECK(rig.status().preemptions == choices);
  // Those that fit beside what the other key claims return together, as soon as the prefix has.
  CHECK(rig.status().running >= std::min(choices, 3));
  rig.close();
}

TEST_CASE("nobody is preempted for pages that a tenant within its share also reads") {
  Rig rig(room_for(8192));
  for (const int tenant : {0, 0, 0, 1}) {
    rig.add({.prompt = text(0, 6400), .max_tokens = 100, .sampled = true, .tenant = tenant});
  }
  while (rig.answers().back().generated() == 0) rig.step();
  rig.add({.prompt = text(1, 2400), .tenant = 2});
  rig.drain();
  CHECK(rig.status().preemptions == 0);
  rig.close();
}

TEST_CASE("idle tenants add nothing to a step's cost, and those that hold nothing are forgotten") {
  constexpr int kAddresses = 4000;
  const int pages = GENERATE(64, 3000);
  Rig rig(room_for(16 * pages));
  for (int i = 0; i < kAddresses; ++i) rig.run({.prompt = text(i, 9), .tenant = i});
  const CacheShares& shares = rig.scheduler().cache().shares();
  CHECK(shares.tenants() <= 2 * pages + 20);
  CHECK(shares.accounts_walked() < 200 * kAddresses);
  rig.close();
  rig.scheduler().set_time(CacheShares::kPeriod);
  CHECK(shares.tenants() == 0);
}

TEST_CASE("a tenant's reused prefix holds back its batch only while it is expected back") {
  // A step takes a tenth of a second.
  const auto steps_after = [](int uses, Seconds interval) {
    Rig rig(room_for(8192));
    for (int use = 1; use <= uses; ++use) {
      rig.scheduler().set_time(use * interval);
      rig.run({text(0, 4000) + text(use, 3)});
    }
    for (int i = 0; i < 16; ++i) rig.add({text(10 + i, 1500), 300});
    int steps = 0;
    for (; !rig.scheduler().idle(); ++steps) {
      rig.scheduler().set_time(uses * interval + Seconds(steps / 10));
      rig.step();
    }
    return steps;
  };
  const int usual = steps_after(0, {});
  CHECK(steps_after(3, Seconds(1)) <= usual + 150);
  CHECK(steps_after(3, Seconds(90)) > usual * 3 / 2);
}

TEST_CASE("three keys whose replies overfill the pool take about as many steps as one") {
  const int reply = GENERATE(400, 1500);
  const auto totals_with = [&](int keys) {
    Rig rig(room_for(16'384));
    for (int i = 0; i < 60; ++i) {
      rig.add({.prompt = text(i, 300 + i * 137 % 900),
               .max_tokens = reply / 2 + i * 211 % reply,
               .tenant = i % keys});
    }
    rig.drain();
    return rig.status();
  };
  const SchedulerStatus one = totals_with(1);
  const SchedulerStatus three = totals_with(3);
  CAPTURE(one.steps, one.computed_tokens, three.steps, three.computed_tokens);
  CHECK(one.preemptions > 0);
  CHECK(three.steps <= one.steps * 11 / 10);
  CHECK(three.computed_tokens <= one.computed_tokens * (reply == 400 ? 11 : 16) / 10);
}

}  // namespace
}  // namespace oriel::test
