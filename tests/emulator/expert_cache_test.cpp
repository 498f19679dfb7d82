// The cache of offloaded experts. It needs no GPU, but is built only with the CUDA back end.
#include "compute/cuda/experts/expert_cache.h"

#include <algorithm>
#include <random>
#include <vector>

#include "tests/support/catch.h"

namespace oriel::cuda {
namespace {

int count_copies(ExpertCache& cache, int layer, const std::vector<int>& needed) {
  int copies = 0;
  for (const ExpertWave& wave : cache.plan(layer, needed)) {
    if (wave.missing) copies += static_cast<int>(wave.experts.size());
  }
  return copies;
}

TEST_CASE("a plan computes each expert once, from a slot that holds it and is not overwritten") {
  constexpr int kLayers = 3;
  constexpr int kExperts = 24;
  std::minstd_rand random(1);
  for (const int slots : {2, 3, 5, 16, 17, 40, kLayers * kExperts}) {
    ExpertCache cache(kLayers, kExperts, slots);
    std::vector<int> held(slots, -1);
    for (int turn = 0; turn < 90; ++turn) {
      const int layer = turn % kLayers;
      std::vector<int> needed;
      const auto one_in = random() % 8 + 1;
      for (int expert = 0; expert < kExperts; ++expert) {
        if (random() % one_in == 0) needed.push_back(expert);
      }

      const std::vector<int> held_before = held;
      std::vector<int> computed;
      std::vector<int> last_reader(slots, -1);
      int index = 0;
      for (const ExpertWave& wave : cache.plan(layer, needed)) {
        REQUIRE((!wave.experts.empty() && wave.after.value_or(-1) < index));
        // Only a cache full of hits makes a copy wait for the wave just before it.
        if (index > 1) REQUIRE(wave.after.value_or(-1) < index - 1);
        for (const auto [expert, slot] : wave.experts) {
          const int id = layer * kExperts + expert;
          REQUIRE(wave.missing == (std::count(held_before.begin(), held_before.end(), id) == 0));
          REQUIRE(last_reader.at(slot) <= wave.after.value_or(-1));
          if (wave.missing) held[slot] = id;
          REQUIRE(held[slot] == id);
          last_reader[slot] = index;
          computed.push_back(expert);
        }
        ++index;
      }
      std::sort(computed.begin(), computed.end());
      REQUIRE(computed == needed);
    }
  }
}

TEST_CASE("a sweep that is larger than the cache misses little more than the excess") {
  // Evicting the least recently used would copy all 96 in every sweep.
  ExpertCache cache(24, 4, 72);
  for (int sweep = 0; sweep < 20; ++sweep) {
    int copies = 0;
    for (int layer = 0; layer < 24; ++layer) copies += count_copies(cache, layer, {0, 1, 2, 3});
    if (sweep > 0) CHECK(copies <= 96 - 72 + 4);
  }
}

TEST_CASE("hot experts outlast cold ones and a prefill, and give way when the load changes") {
  constexpr int kLayers = 4;
  ExpertCache cache(kLayers, 32, 24);
  const auto decode = [&](int steps, int hot) {
    int copies = 0;
    for (int step = 0; step < steps; ++step) {
      for (int layer = 0; layer < kLayers; ++layer) {
        copies += count_copies(cache, layer, {hot, hot + 1});
        count_copies(cache, layer, {hot, hot + 1, 4 + step % 28});
      }
    }
    return copies;
  };
  CHECK(decode(56, 0) == 2 * kLayers);

  std::vector<int> all(32);
  for (int i = 0; i < 32; ++i) all[i] = i;
  for (int layer = 0; layer < kLayers; ++layer) count_copies(cache, layer, all);
  CHECK(decode(28, 0) == 0);

  decode(56, 2);
  CHECK(decode(28, 2) == 0);
}

}  // namespace
}  // namespace oriel::cuda
