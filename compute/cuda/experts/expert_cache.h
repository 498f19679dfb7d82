// Decides which experts the GPU keeps, and in what order a layer's are computed. It moves no data.
//
// Layers come round in a cycle, in which the least recently used expert is the one needed soonest.
// So it evicts the expert whose next use is expected last, from how far off its layer's turn is and
// in how many of that layer's recent turns it was used.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace oriel::cuda {

struct CachedExpert {
  int expert = 0;
  int slot = 0;
};

// Experts that are computed together.
struct ExpertWave {
  std::vector<CachedExpert> experts;
  bool missing = false;      // They must be copied to their slots first.
  std::optional<int> after;  // The last earlier wave that reads any of those slots.
};

class ExpertCache {
 public:
  ExpertCache(int layers, int experts, int slots);

  // Gives a slot to each expert in `needed`, which are distinct and may outnumber the slots. Those
  // already cached form the first wave. Where it can, a wave spares the slots of the one before, so
  // that it can be copied while that one is computed.
  std::vector<ExpertWave> plan(int layer, std::span<const int> needed);

 private:
  static constexpr int kNone = -1;

  struct Entry {
    int slot = kNone;
    float uses = 0;  // Decays with each of its layer's turns, as the count of those does.
  };
  struct Slot {
    int entry = kNone;
    int wave = kNone;  // The last to use it in the current plan.
  };

  void count_turn(int layer, std::span<const int> needed);
  [[nodiscard]] float turns_until_use(const Slot& slot, int layer) const;
  [[nodiscard]] std::vector<int> choose_slots(int layer, int wave, int count) const;

  int experts_;
  std::vector<float> turns_;    // By layer.
  std::vector<Entry> entries_;  // By layer, then expert.
  std::vector<Slot> slots_;
};

}  // namespace oriel::cuda
