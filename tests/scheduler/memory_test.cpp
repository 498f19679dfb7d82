// What requests hold, and what eviction takes.

#include "tests/scheduler/rig.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

TEST_CASE("a request of 32k tokens holds only its window and its chunk in a window group") {
  constexpr Position kLength = 32'768;
  constexpr int kWindowAndChunk = (128 + 512) / 16;
  Rig rig(settings({kFull, window(128)}, 16, kLength / 16 + kWindowAndChunk, 512));
  const Answer& answer = rig.run({text(0, kLength - 20), 20});
  CHECK(answer.generated() == 20);
  CHECK(rig.status().steps == kLength / 512 + 19);  // No chunk had to shrink.
  CHECK(rig.status().groups[0].peak_used_pages == kLength / 16);
  CHECK(rig.status().groups[1].peak_used_pages == kWindowAndChunk);
  rig.close();
}

TEST_CASE("a model with only window layers runs far past what the pool could hold") {
  Rig rig(settings({window(32)}, 4, 14, 16));
  CHECK(rig.run({text(0, 1000), 200}).generated() == 200);
  rig.close();
}

TEST_CASE("with every other page of one group pinned, another group fills all the rest") {
  constexpr int kBlocks = 600;
  PagePool pool({{{GroupKind::kFull, 0, 2}, {GroupKind::kState, 0, 5}}, 16, kBlocks}, false);
  StepPlan plan;
  std::vector<RequestPage> pages;
  while (pool.free_blocks() >= 2) pages.push_back(pool.allocate(0, plan));
  for (std::size_t i = 0; i < pages.size(); i += 2) pages[i] = {};

  plan.mapped_blocks.clear();
  while (pool.free_blocks() >= 5) pages.push_back(pool.allocate(1, plan));
  CHECK(pool.usage(1).used == kBlocks / 2 / 5);
  CHECK(pool.free_blocks() == 0);
  for (const BlockId block : plan.mapped_blocks) CHECK((raw(block) - 1) % 4 < 2);
}

TEST_CASE("memory that cached window pages took moves to full pages when they need it") {
  Rig rig(settings({kFull, {GroupKind::kWindow, 16, 5}}, 16, 200, 16));
  for (int name = 1; name <= 20; ++name) rig.run({text(name, 64)});
  REQUIRE(rig.status().groups[1].cached_pages * 5 > 100);
  CHECK(rig.run({text(0, 190 * 16)}).finish == FinishReason::kLength);
  CHECK(rig.status().groups[0].peak_used_pages == 190);
  rig.close();
}

// The share of their history that conversations reuse, when they take turns in a pool this large.
double reuse_when_taking_turns(const std::vector<Group>& groups, int blocks) {
  Rig rig(settings(groups, 8, blocks, 32));
  std::vector<Tokens> histories;
  histories.reserve(12);
  for (int name = 0; name < 12; ++name) histories.push_back(rig.run({text(name, 240), 2}).tokens);
  double reused = 0;
  double reusable = 0;
  for (int turn = 0; turn < 10; ++turn) {
    for (Tokens& history : histories) {
      const Answer& answer = rig.run({history + text(99, 6), 2});
      reused += answer.cached_tokens;
      reusable += static_cast<double>(history.size()) - 1;
      history = answer.tokens;
    }
  }
  rig.close();
  return reused / reusable;
}

TEST_CASE("conversations that take turns keep their hits, and lose them only gradually") {
  // Twelve histories of 322 tokens are 492 full pages. Their window pages would be as many again.
  std::vector<Group> groups{kFull, window(32)};
  int needed = 492 + 12 * 5 + 10;
  if (GENERATE(false, true)) {
    groups.push_back(kState);
    needed += (2 * 12 + 2) * 3;  // One at each prompt's end, and one at each reply's.
  }
  CAPTURE(groups.size());
  CHECK(reuse_when_taking_turns(groups, needed) == 1);
  CHECK(reuse_when_taking_turns(groups, needed * 9 / 10) > 0.6);
  CHECK(reuse_when_taking_turns(groups, needed / 2) > 0.25);
}

TEST_CASE("a conversation's resume point stays while dead window pages remain") {
  Rig rig(settings({kFull, window(16)}, 4, 150, 16));
  const Tokens old = rig.run({text(0, 100), 2}).tokens;
  rig.run({text(1, 400)});  // Newer, and leaves far more window pages than there is room for.
  REQUIRE(rig.status().groups[1].evicted_pages > 90);
  CHECK(rig.run({old + text(2, 3)}).cached_tokens == 101);
  rig.close();
}

TEST_CASE("one pass of unique prompts does not flush a hot system prompt") {
  std::vector<Group> groups{kFull};
  const int kinds = GENERATE(1, 2, 3);
  if (kinds > 1) groups.push_back(window(16));
  if (kinds > 2) groups.push_back(kState);
  CAPTURE(kinds);
  Rig rig(settings(groups, 16, 120));
  const Tokens system = text(0, 500);
  for (int user = 1; user <= 4; ++user) rig.run({system + text(user, 20), 3});

  const int choices = GENERATE(1, 2);
  const int opening = GENERATE(0, 200);  // And after it, pairs share their first token.
  CAPTURE(choices, opening);
  for (int name = 10; name < 170; ++name) {  // Many times the pool.
    const Tokens prompt = text(6, opening) + text(1000 + name / 2, 1) + text(name, 150);
    for (int i = 0; i < choices; ++i) rig.add({.prompt = prompt, .max_tokens = 3, .sampled = true});
    rig.drain();
  }
  CHECK(rig.run({system + text(5, 20)}).cached_tokens == 500);
  rig.close();
}

TEST_CASE("a prompt that was hot long ago gives way to one that is hot now") {
  Rig rig(settings({kFull}, 16, 50));
  for (int user = 1; user <= 4; ++user) rig.run({text(0, 500) + text(user, 5)});
  for (int user = 1; user <= 4; ++user) rig.run({text(9, 500) + text(user, 5)});
  CHECK(rig.answers().back().cached_tokens == 500);
  rig.close();
}

TEST_CASE("snapshots are thinned out before any history is lost") {
  Rig rig(settings({kFull, {GroupKind::kState, 0, 20}}, 16, 400));
  Tokens history;
  std::vector<Position> ends;
  for (int turn = 0; turn < 60; ++turn) {
    const Answer& answer = rig.run({history + text(turn, 30), 3});
    CHECK(answer.cached_tokens == std::ssize(history));
    history = prefix(answer.tokens, answer.computed);
    ends.push_back(answer.computed);
  }
  // A rewind by a turn is exact, and one by half of the history does not start from nothing.
  CHECK(rig.match(prefix(history, ends[58])).reusable == ends[58]);
  CHECK(rig.match(prefix(history, ends[30])).reusable > 0);
  rig.close();
}

TEST_CASE("the snapshots of one prompt's many boundaries do not flush a hot system prompt") {
  Rig rig(settings({kFull, {GroupKind::kState, 0, 20}}, 16, 400, 512));
  const Tokens system = text(0, 500);
  for (int user = 1; user <= 3; ++user) rig.run({system + text(user, 20)});
  std::vector<Position> boundaries;
  for (Position p = 10; p < 480; p += 10) boundaries.push_back(p);
  rig.run({text(9, 480), 1, 0, boundaries});
  CHECK(rig.match(system).reusable == 500);
  CHECK(rig.match(text(9, 475)).reusable == 470);
  rig.close();
}

TEST_CASE("turns that ask for several choices are thinned out like any others") {
  Rig rig(settings({kFull, {GroupKind::kState, 0, 20}}, 16, 600));
  Tokens other = rig.run({text(99, 300), 2}).tokens;
  Tokens history = text(0, 40);
  for (int turn = 1; turn < 40; ++turn) {
    for (int i = 0; i < 3; ++i) rig.add({history + text(turn, 5), 2});
    rig.drain();
    history = rig.answers().back().tokens;
    if (turn % 13 != 0) continue;
    const Answer& next = rig.run({other + text(turn, 3)});
    CHECK(next.cached_tokens == std::ssize(other) - 1);
    other = next.tokens;
  }
  int lasting = 0;
  rig.scheduler().cache().tree().for_each_node([&](const Node& node) {
    if (node.point && node.point->rank == 0 && node.end < 300) ++lasting;
  });
  CHECK(lasting <= 3);
  rig.close();
}

TEST_CASE("a path 300,000 nodes deep is matched, evicted and freed without recursion") {
  constexpr Position kDepth = 300'000;
  SchedulerSettings limits = settings({kFull}, 1, kDepth + 1, kDepth);
  limits.check_cache = false;
  limits.max_seq_len = 2 * kDepth;
  Rig rig(limits);
  rig.run({text(0, kDepth)});
  CHECK(rig.run({text(0, kDepth)}).cached_tokens == kDepth - 1);
  rig.run({text(1, kDepth / 2)});
  CHECK(rig.match(text(0, kDepth)).reusable == kDepth / 2 + 1);
  rig.close();
}

}  // namespace
}  // namespace oriel::test
