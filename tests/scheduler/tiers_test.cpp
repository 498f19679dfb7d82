// The scheduler's use of tiers, and the pool's resizing.

#include <set>

#include "kvcache/prefix_keys.h"
#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

constexpr int kHostTier = raw(TierKind::kHost);
constexpr int kDiskTier = raw(TierKind::kDisk);
constexpr int kAlways = 100;

std::vector<Group> any_groups() {
  return GENERATE(std::vector<Group>{kFull}, std::vector<Group>{kFull, window(40, 2)},
                  std::vector<Group>{window(40, 2)}, std::vector<Group>{kFull, kState},
                  std::vector<Group>{kState});
}

SchedulerSettings with_tiers(std::vector<Group> groups, int blocks, std::vector<Tier*> tiers) {
  SchedulerSettings limits = settings(std::move(groups), 16, blocks);
  limits.max_seq_len = 1000;
  limits.tiers = std::move(tiers);
  limits.replay = true;
  return limits;
}

// A conversation that is in `tier`, and that no pool has.
Tokens stored_turn(const std::vector<Group>& groups, FakeTier& tier, std::uint32_t salt = 0) {
  Rig rig(with_tiers(groups, 200, {&tier}));
  return rig.run({text(0, 500), 10, salt}).tokens;
}

TEST_CASE("after a restart, a conversation goes on from the very token that it reached") {
  const std::vector<Group> groups = any_groups();
  FakeTier disk(TierKind::kDisk, 10'000, {.lateness = 50});
  const Tokens turn = stored_turn(groups, disk, 1);
  Rig rig(with_tiers(groups, 200, {&disk}));
  CHECK(rig.run({turn + text(1, 5), 1, 2}).report.matched == 0);  // Another salt.

  const Answer& next = rig.run({turn + text(1, 5), 3, 1});
  CHECK(next.cached_tokens == 509);
  CHECK(next.report.loaded[kDiskTier] == 509);
  CHECK(next.report.reason == MissReason::kNewPrefix);
  rig.close();
}

TEST_CASE("a fork in a stored prompt loads its full pages, and replays its window") {
  FakeTier disk(TierKind::kDisk, 10'000);
  stored_turn({kFull, window(40, 2)}, disk);
  Rig rig(with_tiers({kFull, window(40, 2)}, 200, {&disk}));
  const Answer& fork = rig.run({text(0, 330) + text(1, 5)});
  CHECK(fork.report.loaded[kDiskTier] == 320);
  CHECK(fork.report.replayed == 2 * 39);
  CHECK(fork.cached_tokens == 320 - 2 * 39);
  rig.close();
}

TEST_CASE("each page comes from the quickest tier that has it, and rises to the others") {
  FakeTier host(TierKind::kHost, 10);
  FakeTier disk(TierKind::kDisk, 10'000);
  const Tokens turn = stored_turn({kFull}, disk);
  for (const int from_host : {0, 160}) {
    Rig rig(with_tiers({kFull}, 200, {&host, &disk}));
    const Answer& answer = rig.run({turn + text(from_host + 1, 5)});
    CHECK(answer.report.loaded[kHostTier] == from_host);  // It keeps the head, not the tail.
    CHECK(answer.report.loaded[kDiskTier] == 509 - from_host);
  }
}

TEST_CASE("a preempted request resumes from a tier") {
  const std::vector<Group> groups = GENERATE(std::vector{kFull}, std::vector{kFull, kState});
  FakeTier host(TierKind::kHost, 10'000);
  Rig rig(with_tiers(groups, 70, {&host}));
  const Answer& older = rig.add({text(0, 300), 650});
  const Answer& younger = rig.add({text(1, 300), 400});
  rig.drain();
  REQUIRE(rig.status().preemptions > 0);
  CHECK(older.work == 300 + 649);
  CHECK(younger.work < 300 + 399 + 16);
  rig.close();
}

TEST_CASE("a damaged page is a miss from there on, and is saved again") {
  FakeTier disk(TierKind::kDisk, 10'000);
  {
    Rig first(with_tiers({kFull}, 200, {&disk}));
    first.run({text(0, 160)});
    disk.troubles.damaged_pages = kAlways;
    first.run({text(0, 176)});
    disk.troubles.damaged_pages = 0;
    first.run({text(0, 500)});
  }
  CHECK(Rig(with_tiers({kFull}, 200, {&disk})).run({text(0, 501)}).cached_tokens == 160);
  CHECK(disk.status().failed_loads == 1);
  CHECK(Rig(with_tiers({kFull}, 200, {&disk})).run({text(0, 501)}).cached_tokens >= 496);
}

TEST_CASE("what a busy tier refuses is saved later, unless it has been evicted") {
  FakeTier disk(TierKind::kDisk, 10'000, {.refused_saves = kAlways});
  Rig rig(with_tiers({kFull}, 70, {&disk}));
  rig.run({text(0, 480)});
  rig.run({text(1, 990)});
  REQUIRE(disk.status().pages == 0);
  disk.troubles.refused_saves = 0;
  rig.scheduler().poll_tiers();
  CHECK(disk.status().pages == 70);
  rig.close();
}

TEST_CASE("a load that is late stalls nobody, and an abort frees its pages") {
  const std::vector<Group> groups = any_groups();
  FakeTier disk(TierKind::kDisk, 10'000);
  const Tokens turn = stored_turn(groups, disk);
  disk.troubles.lateness = kAlways;
  Rig rig(with_tiers(groups, 200, {&disk}));
  const Answer& owner = rig.add({turn + text(1, 5)});
  const Answer& twin = rig.add({turn + text(2, 5)});
  rig.run({text(3, 100), 20});
  REQUIRE(disk.is_loading());
  CHECK(rig.status().waiting == 2);

  rig.abort(owner);
  CHECK(!disk.is_loading());
  CHECK(rig.scheduler().cache().pool().used_blocks() == 0);
  disk.troubles.lateness = 0;
  rig.wait_for(twin);
  CHECK(twin.cached_tokens == 509);
  rig.close();
}

TEST_CASE("a running request takes the memory of a load that is late") {
  FakeTier disk(TierKind::kDisk, 10'000);
  const Tokens turn = stored_turn({kFull}, disk);
  disk.troubles.lateness = kAlways;
  Rig rig(with_tiers({kFull}, 70, {&disk}));
  const Answer& stream = rig.add({text(1, 10), 900});
  rig.add({turn + text(2, 5)});
  rig.wait_for(stream);
  CHECK(rig.status().preemptions == 0);
  disk.troubles.lateness = 0;
  rig.close();
}

TEST_CASE("requests that want one stored prefix load it once") {
  FakeTier disk(TierKind::kDisk, 10'000, {.lateness = 80});
  const Tokens turn = stored_turn({kFull}, disk);
  Rig rig(with_tiers({kFull}, 200, {&disk}));
  for (int name = 1; name <= 4; ++name) rig.add({turn + text(name, 5)});
  rig.drain();
  CHECK(rig.status().cached_tokens >= 4 * 509);
  CHECK(disk.status().loaded_pages == 32);
  rig.close();
}

TEST_CASE("a flush empties the tiers, and ends the loads under way") {
  FakeTier disk(TierKind::kDisk, 10'000);
  const Tokens turn = stored_turn({kFull}, disk);
  disk.troubles.lateness = kAlways;
  Rig rig(with_tiers({kFull}, 200, {&disk}));
  const Answer& waiting = rig.add({turn + text(1, 5)});
  rig.step();
  REQUIRE(disk.is_loading());
  bool done = false;
  rig.scheduler().flush_cache("", [&](const ClearResult& result) { done = result.error.empty(); });
  CHECK(!done);
  rig.wait_for(waiting);
  CHECK(done);
  CHECK(waiting.report.matched == 0);
  rig.close();
}

TEST_CASE("one key's flush leaves another's pages, running requests and loads") {
  FakeTier disk(TierKind::kDisk, 10'000);
  const auto ask = [](int name, std::uint32_t salt) {
    return Ask{.prompt = text(name, 100), .max_tokens = 5, .salt = salt};
  };
  {
    Rig rig(with_tiers({kFull}, 200, {&disk}));
    for (const std::uint32_t salt : {1, 2}) rig.run(ask(1, salt));
  }
  disk.troubles.lateness = kAlways;
  Rig rig(with_tiers({kFull}, 200, {&disk}));
  for (const std::uint32_t salt : {1, 2}) rig.add(ask(2, salt));
  const Answer& flushed = rig.add(ask(1, 1));
  const Answer& spared = rig.add(ask(1, 2));
  for (int step = 0; step < 4; ++step) rig.step();
  REQUIRE(disk.is_loading());
  rig.flush(1);
  disk.troubles.lateness = 0;
  rig.drain();
  CHECK(flushed.report.matched == 0);
  CHECK(spared.report.reused == 96);
  CHECK(rig.run(ask(2, 1)).report.matched == 0);
  CHECK(rig.run(ask(2, 2)).report.reused == 99);
  rig.close();
}

TEST_CASE("a page's key tells the salt from the tokens, and depends on the secret") {
  const auto key = [](std::uint64_t secret, const std::string& salt, const Tokens& tokens,
                      int group) {
    PrefixKeys keys({secret * 0x9e3779b97f4a7c15, ~secret * 0x9e3779b97f4a7c15, secret, 0}, salt);
    keys.extend(tokens);
    return keys.key(static_cast<Position>(tokens.size()), group);
  };
  const Tokens zero{Token{0}};
  const std::set<PageKey> keys{key(1, "", zero, 0),
                               key(2, "", zero, 0),
                               key(1, "", zero, 1),
                               key(1, "", zero + zero, 0),
                               key(1, std::string(1, '\0'), zero, 0),
                               key(1, "a", zero, 0),
                               key(1, "", Tokens{Token{'a'}} + zero, 0)};
  CHECK(keys.size() == 7);
}

TEST_CASE("the pool shrinks and grows under running requests, which all finish unharmed") {
  SchedulerSettings limits = with_tiers(any_groups(), 400, {});
  limits.max_blocks = 800;
  Rig rig(limits, 1000, GENERATE(false, true));
  for (int name = 0; name < 4; ++name) rig.add({text(name, 400), 300});
  for (const int blocks : {70, 800, 150, 70, 300}) {
    for (int i = 0; i < 60; ++i) rig.step();
    rig.resize(blocks);
    CHECK(rig.status().total_blocks == blocks);
  }
  rig.close();
}

TEST_CASE("what survives a shrinking is moved, and is still reused") {
  Rig rig(with_tiers({kFull}, 400, {}));
  for (int name = 0; name < 12; ++name) rig.run({text(name, 480)});
  rig.resize(64);
  CHECK(rig.run({text(11, 480)}).cached_tokens == 479);
  CHECK_THAT(rig.scheduler().refuse_size(62), ContainsSubstring("--max-seq-len"));
  CHECK_THAT(rig.scheduler().refuse_size(401), ContainsSubstring("room for 400"));
  rig.close();
}

}  // namespace
}  // namespace oriel::test
