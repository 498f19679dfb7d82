// One client's requests beside another's: who gets in, and whose prefixes stay.

#include "tests/scheduler/neighbours.h"

#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

SchedulerSettings pool_of(Position tokens) { return large_pool(tokens, 8); }

int steps_to_start(Rig& rig, const Answer& answer) {
  int steps = 0;
  for (; !answer.first_begin; ++steps) {
    REQUIRE(steps < 5000);
    rig.step();
  }
  return steps;
}

// The part of their histories that three conversations reuse.
double reuse_of_conversations(Rig& rig, Ask ask, Position length) {
  std::vector<Tokens> histories;
  histories.reserve(3);
  for (int i = 0; i < 3; ++i) histories.push_back(text(i, length - 30));
  double reused = 0;
  double reusable = 0;
  for (int turn = 0; turn < 4; ++turn) {
    for (Tokens& history : histories) {
      ask.prompt = history + text(9, 6);
      const Answer& answer = rig.run(ask);
      reused += answer.cached_tokens;
      if (turn > 0) reusable += static_cast<double>(history.size()) - 1;
      history = answer.tokens;
    }
  }
  return reused / reusable;
}

TEST_CASE("what fits goes past what does not, across keys and within one") {
  const int tenant = GENERATE(0, 1);
  const Position length = GENERATE(8, 2000);
  Rig rig(pool_of(5000));
  const Answer& stream = rig.add({text(0, 1500), 2400});
  const Answer& large = rig.add({text(1, 3800)});
  for (int i = 0; i < 10; ++i) rig.step();
  CHECK(steps_to_start(rig, rig.add({.prompt = text(2, length), .tenant = tenant})) == 1);
  rig.wait_for(stream);
  CHECK(steps_to_start(rig, large) == 1);
  rig.close();
}

TEST_CASE("a large request starts once those before it have ended, however many have passed it") {
  const int tenant = GENERATE(0, 1);
  const bool overlaps = GENERATE(false, true);
  Rig rig(pool_of(2000), 1000, overlaps);
  const Answer& first = rig.add({text(0, 200), 100});
  rig.step();
  const Answer& large = rig.add({text(1, 1900), 4});
  rig.step();
  int passers = 0;
  for (; !first.finish; ++passers) {
    rig.add({.prompt = text(2 + passers, 8), .max_tokens = 60, .priority = -1, .tenant = tenant});
    for (int i = 0; i < 10; ++i) rig.step();
    REQUIRE(rig.answers().back().work > 0);
  }
  CHECK(large.first_begin);
  rig.drain();
  CHECK(rig.status().preemptions <= passers);
  rig.close();
}

TEST_CASE("those that pass a request leave it room, so that it seldom has to preempt them") {
  Rig rig(pool_of(4000));
  const Answer& last = rig.add({text(0, 100), 400});
  for (int i = 1; i < 8; ++i) rig.add({text(i, 450), 10 * i});
  while (rig.status().waiting > 0) rig.step();
  const Answer& large = rig.add({text(8, 600), 4});
  rig.step();
  for (int i = 0; i < 100; ++i) rig.add({text(10 + i, 150), 100});
  CHECK(steps_to_start(rig, large) < 100);
  CHECK(!last.finish);
}

TEST_CASE("a request that fills the pool and a quiet key's requests take turns") {
  SchedulerSettings limits = pool_of(2000);
  if (GENERATE(false, true)) limits.cache.groups.push_back(kState);
  Rig rig(limits);
  const Answer& giant = rig.add({text(0, rig.longest() - 100), 100});
  while (giant.generated() < 20) rig.step();
  for (int name = 1; !giant.finish; ++name) {
    REQUIRE(name < 10);
    const Answer& small = rig.add({.prompt = text(name, 100), .max_tokens = 9, .tenant = 1});
    // A turn is 16 steps, and twice the 4 steps that it takes to compute the giant again.
    CHECK(steps_to_start(rig, small) <= (name == 1 ? 1 : 16 + 2 * 4 + 1));
    rig.wait_for(small);
    rig.step();
  }
  rig.close();
}

TEST_CASE("when replies outgrow the pool, the key that holds the most is preempted") {
  Rig rig(pool_of(2000));
  for (int i = 0; i < 6; ++i) rig.add({text(i, 200), 500});
  for (int i = 0; i < 10; ++i) rig.step();
  const Answer& quiet = rig.add({.prompt = text(9, 8), .max_tokens = 400, .tenant = 1});
  for (int i = 0; i < 400; ++i) rig.step();
  CHECK(quiet.finish);
  CHECK(rig.status().preemptions > 0);
  rig.close();
}

TEST_CASE("a busy key gets its share back from endless streams, after a wait") {
  Rig rig(pool_of(40'000));
  for (int i = 0; i < 7; ++i) rig.add({text(i, 3600), 10'000});
  rig.add({.prompt = text(7, 11'000), .max_tokens = 10'000, .tenant = 1});
  while (rig.status().waiting > 0) rig.step();
  const Answer& next = rig.add({.prompt = text(8, 5000), .tenant = 1});
  rig.add({.prompt = text(9, 9000), .tenant = 1});
  const int steps = steps_to_start(rig, next);
  CHECK((steps > 256 && steps < 300));
}

TEST_CASE("a key's loads from a tier do not keep another key out of the pool") {
  FakeTier disk(TierKind::kDisk, 10'000, {});
  SchedulerSettings limits = pool_of(2000);
  limits.tiers = {&disk};
  {
    Rig before(limits);
    for (int i = 0; i < 4; ++i) before.run({text(i, 450)});
    while (before.scheduler().poll_tiers()) {
    }
  }
  disk.troubles.lateness = 100;
  Rig rig(limits);
  for (int i = 0; i < 4; ++i) rig.add({text(i, 450) + text(9, 2)});
  rig.step();
  REQUIRE(rig.status().running == 0);
  CHECK(steps_to_start(rig, rig.add({.prompt = text(5, 400), .tenant = 1})) == 1);
}

TEST_CASE("hoarded retention costs no conversation a hit, with keys or without") {
  const int tenant = GENERATE(0, 1);
  const int sent = GENERATE(1, 2);
  Rig rig(pool_of(4800));
  for (int name = 10; name < 18; ++name) {
    for (int i = 1; i <= sent; ++i) rig.run({text(name, 590) + text(i, 3)});
    rig.retain(text(name, 590), Retention::Kind::kToolCall, Seconds(3600));
  }
  // If they were sent twice they are being reused, and so have a claim of their own for a while.
  if (sent == 2) rig.scheduler().set_time(2 * CacheShares::kPeriod);
  const Ask ask{.max_tokens = 2, .salt = 1, .tenant = tenant};
  const double reuse = reuse_of_conversations(rig, ask, 800);
  CHECK(reuse >= (sent == 2 && tenant == 0 ? 0.6 : 1));
  rig.close();
}

TEST_CASE("with no keys, one-off requests wait rather than evict what is being reused") {
  const Position length = GENERATE(200, 2800);
  Rig rig(pool_of(5000));
  for (int user = 1; user <= 3; ++user) rig.run({text(0, 2000) + text(user, 3)});
  for (int name = 0; name < (length == 200 ? 40 : 1); ++name)
    rig.add({text(10 + name, length), 30});
  for (int i = 0; i < 10; ++i) rig.step();
  // Neither a flood nor one long request keeps out a request that is small beside it.
  CHECK(steps_to_start(rig, rig.add({text(5, length / 25)})) == 1);
  rig.drain();
  CHECK(rig.match(text(0, 2000)).reusable == 2000);
  rig.close();
}

TEST_CASE("a key's further requests wait rather than evict what another key is reusing") {
  Rig rig(pool_of(5000));
  for (int user = 1; user <= 3; ++user) rig.run({text(0, 2000) + text(user, 3)});
  for (int name = 10; name < 14; ++name) {
    rig.add({.prompt = text(name, 1100), .max_tokens = 30, .salt = 1, .tenant = 1});
  }
  rig.drain();
  CHECK(rig.match(text(0, 2000)).reusable == 2000);
  CHECK(rig.status().preemptions == 0);
  rig.close();
}

TEST_CASE("a prompt whose tokens match is not held back as a one-off") {
  SchedulerSettings limits = pool_of(5000);
  limits.cache.groups.push_back(kState);
  Rig rig(limits);
  const Answer& stream = rig.add({text(0, 2200), 200});
  rig.run({text(0, 2200) + text(1, 9)});
  const Answer& fork = rig.run({text(0, 2000) + text(2, 9)});
  CHECK(fork.cached_tokens == 0);
  CHECK(!stream.finish);
  rig.close();
}

TEST_CASE("a key that reuses nothing leaves most of the pool to one that does") {
  Rig rig(pool_of(4800));
  for (int name = 10; name < 18; ++name) rig.run({text(name, 590)});
  CHECK(reuse_of_conversations(rig, {.max_tokens = 2, .salt = 1, .tenant = 1}, 1150) == 1);
  rig.close();
}

TEST_CASE("an idle key's reused prefix outlasts another's flood, but not what that one reuses") {
  Rig rig(pool_of(2400));
  const Tokens system = text(0, 400);
  for (int user = 1; user <= 3; ++user) {
    rig.run({.prompt = system + text(user, 9), .salt = 1, .tenant = 1});
  }
  rig.scheduler().set_time(2 * CacheShares::kPeriod);
  for (int name = 10; name < 40; ++name) rig.run({text(5, 100) + text(name, 300)});
  CHECK(rig.match(system, 1).reusable == 400);
  for (int name = 40; name < 60; ++name) {
    for (int user = 1; user <= 2; ++user) rig.run({text(name, 400) + text(user, 3)});
  }
  CHECK(rig.match(system, 1).reusable < 400);
  rig.close();
}

TEST_CASE("a flood makes the cache forget neither another key's prefixes nor its replies") {
  RecentPrefixes prefixes;
  RecentReplies replies;
  prefixes.record("quiet", text(0, 64), 0, 0, {.tenant = 1, .time = 7});
  replies.record("quiet", text(0, 8), 1);
  for (int i = 0; i < 300'000; ++i) prefixes.record(std::to_string(i), text(0, 32), 0, 0, {});
  for (int i = 0; i < 100; ++i) replies.record(std::to_string(i), text(0, 8), 0);
  CHECK(prefixes.knew_more("quiet", text(0, 64), 0));
  CHECK(prefixes.record("quiet", text(0, 96), 0, 0, {.tenant = 1}) == 7);
  CHECK(!prefixes.knew_more("0", text(0, 32), 0));
  CHECK(replies.of("quiet") != nullptr);
}

// Whatever the other key has sent or is sending, a key gets the same reports in the same steps.
TEST_CASE("what one key sees does not depend on whether another has sent the same text") {
  const auto seen_beside = [](int others_text) {
    SchedulerSettings limits = pool_of(2400);
    limits.speculation = Speculation::kOn;
    Rig rig(limits, 50, false, 90);
    std::vector<std::int64_t> seen;
    for (const int stage : {0, 1, 2}) {
      const Ask others{.prompt = text(others_text + stage, 700), .salt = 1, .tenant = 1};
      const Answer& other = rig.add(others);
      if (stage > 0) rig.wait_for(other);
      if (stage == 2) rig.run({.prompt = text(50, 2390), .salt = 1, .tenant = 1});  // Evicts it.
      const Answer& own = rig.add({text(stage, 700), 40});
      while (!own.finish) {
        rig.step();
        seen.insert(seen.end(), {own.work, own.generated()});
      }
      seen.insert(seen.end(), {own.report.matched, own.report.reused, raw(own.report.reason)});
    }
    return seen;
  };
  CHECK(seen_beside(0) == seen_beside(20));
}

TEST_CASE("the simulation's bounds catch a rule that is taken out of play") {
  const auto broken = [](Hostility hostility, PlantedFault fault) {
    return live_with_neighbours(raw(hostility), fault).broken_bound();
  };
  CHECK(broken(Hostility::kRepeats, PlantedFault::kNone).empty());
  CHECK(!broken(Hostility::kRepeats, PlantedFault::kKeysHidden).empty());
  CHECK(broken(Hostility::kRepeats, PlantedFault::kNoneRecent) == "a quiet client keeps its hits");
  CHECK(broken(Hostility::kGiants, PlantedFault::kUntimed) == "streams keep flowing");
}

}  // namespace
}  // namespace oriel::test
