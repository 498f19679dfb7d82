// Decides which experts the GPU keeps, and in what order a layer computes them. It moves no data.
//
// Layers run in a cycle, so LRU would evict the very expert that is needed soonest. This cache
// approximates Belady's algorithm: it evicts the expert whose next use is expected last, judging by
// how far off its layer's turn (its next run) is, and how many recent turns used the expert.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace oriel::cuda {

struct CachedExpert {
  int expert = 0;
  int slot = 0;
};

// A wave is a set of experts that are computed together.
struct ExpertWave {
  std::vector<CachedExpert> experts;
  bool missing = false;      // Whether the experts must first be copied to their slots.
  std::optional<int> after;  // The last earlier wave that reads any of those slots.
};

class ExpertCache {
 public:
  ExpertCache(int layers, int experts, int slots);

  // Gives a slot to each expert in `needed`, which are distinct and may outnumber the slots. Cached
  // experts form the first wave. Where it can, a wave avoids the slots of the previous wave, so
  // that it can be copied while that one is computed.
  std::vector<ExpertWave> plan(int layer, std::span<const int> needed);

 private:
  static constexpr int kNone = -1;

  struct Entry {
    int slot = kNone;
    float uses = 0;  // The number of turns that used the expert. It decays as `turns_` does.
  };
  struct Slot {
    int entry = kNone;
    int wave = kNone;  // The last wave of the current plan that uses this slot.
  };

  void count_turn(int layer, std::span<const int> needed);
  [[nodiscard]] float turns_until_use(const Slot& slot, int layer) const;
  [[nodiscard]] std::vector<int> choose_slots(int layer, int wave, int count) const;

  int experts_;
  std::vector<float> turns_;    // A decaying count of each layer's turns.
  std::vector<Entry> entries_;  // By layer, then expert.
  std::vector<Slot> slots_;
};

}  // namespace oriel::cuda
