#include "compute/cuda/experts/expert_cache.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "compute/experts.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

// A use counts half after 44 turns, so one prefill, which uses every expert, changes little.
constexpr float kUseDecay = 1 - 1.0F / 64;
// A wave this large fills the GPU, yet leaves little to compute after the last copy.
constexpr int kLargestWave = 8;

}  // namespace

ExpertCache::ExpertCache(int layers, int experts, int slots)
    : experts_(experts),
      turns_(layers),
      entries_(static_cast<std::size_t>(layers) * experts),
      slots_(slots) {
  expect(slots >= kFewestCachedExperts, "one expert can be copied while another is computed");
}

std::vector<ExpertWave> ExpertCache::plan(int layer, std::span<const int> needed) {
  count_turn(layer, needed);
  std::vector<ExpertWave> waves;
  std::vector<int> missing;
  for (const int expert : needed) {
    const int slot = entries_[layer * experts_ + expert].slot;
    if (slot == kNone) {
      missing.push_back(expert);
      continue;
    }
    waves.resize(1);
    waves[0].experts.push_back({expert, slot});
    slots_[slot].wave = 0;
  }

  const std::size_t wave_size = std::min<std::size_t>(kLargestWave, slots_.size() / 2);
  for (std::size_t next = 0; next < missing.size();) {
    const int index = static_cast<int>(waves.size());
    const int count = static_cast<int>(std::min(wave_size, missing.size() - next));
    ExpertWave& wave = waves.emplace_back();
    wave.missing = true;
    for (const int chosen : choose_slots(layer, index, count)) {
      Slot& slot = slots_[chosen];
      if (slot.entry != kNone) entries_[slot.entry].slot = kNone;
      if (slot.wave != kNone) wave.after = std::max(wave.after.value_or(0), slot.wave);
      const int expert = missing[next++];
      slot = {layer * experts_ + expert, index};
      entries_[slot.entry].slot = chosen;
      wave.experts.push_back({expert, chosen});
    }
  }

  for (const ExpertWave& wave : waves) {
    for (const CachedExpert& cached : wave.experts) slots_[cached.slot].wave = kNone;
  }
  return waves;
}

void ExpertCache::count_turn(int layer, std::span<const int> needed) {
  const std::span<Entry> entries = std::span(entries_).subspan(layer * experts_, experts_);
  turns_[layer] = turns_[layer] * kUseDecay + 1;
  // The floor keeps an unused expert's count from becoming subnormal, which is slow, and then zero.
  for (Entry& entry : entries) entry.uses = std::max(entry.uses * kUseDecay, 1e-9F);
  for (const int expert : needed) entries[expert].uses += 1;
}

// Estimates how many layers will run, after `layer`, until the slot's expert is needed again.
float ExpertCache::turns_until_use(const Slot& slot, int layer) const {
  if (slot.entry == kNone) return std::numeric_limits<float>::infinity();
  const int layers = static_cast<int>(turns_.size());
  const int home = slot.entry / experts_;
  const int until_turn = home > layer ? home - layer : home - layer + layers;
  const float turns_skipped = turns_[home] / entries_[slot.entry].uses - 1;
  return static_cast<float>(until_turn) + turns_skipped * static_cast<float>(layers);
}

std::vector<int> ExpertCache::choose_slots(int layer, int wave, int count) const {
  // `best` holds the top victims so far, best first. A full scan is cheap beside the copies.
  std::vector<std::pair<float, int>> best;
  for (int i = static_cast<int>(slots_.size()) - 1; i >= 0; --i) {
    const bool being_computed = wave > 0 && slots_[i].wave == wave - 1;
    const std::pair candidate(being_computed ? 0 : turns_until_use(slots_[i], layer), i);
    if (std::ssize(best) == count) {
      if (candidate < best.back()) continue;
      best.pop_back();
    }
    best.insert(std::upper_bound(best.begin(), best.end(), candidate, std::greater()), candidate);
  }
  std::vector<int> chosen(count);
  for (int i = 0; i < count; ++i) chosen[i] = best[i].second;
  return chosen;
}

}  // namespace oriel::cuda
