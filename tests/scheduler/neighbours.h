// A world, drawn from a seed, in which a quiet tenant shares the scheduler with hostile ones. The
// quiet one holds three conversations that nearly fill its share of the pool, sends small requests
// between their turns, and at last sends one that needs most of the pool.
#pragma once

#include <cstdint>
#include <string>

namespace oriel::test {

enum class Hostility {
  kFlood,        // Many urgent one-off prompts at once.
  kRepeats,      // The same, but each is sent twice, so that it passes for one that is reused.
  kHoard,        // One-off prompts, each of which is then retained for a day.
  kAbandoned,    // Streams that nobody reads, and that run until they have filled the context.
  kGiants,       // Prompts of all the pool that the quiet tenant's share leaves.
  kPoolFillers,  // Prompts of the whole pool, which leave nothing cached.
  kSharers       // Long replies to prompts that share a prefix of three quarters of the pool.
};
inline constexpr int kHostilities = 7;

// Each of these takes one rule out of play, by what the scheduler is told.
enum class PlantedFault {
  kNone,
  kKeysHidden,  // Every request is of one tenant.
  kUntimed,     // No step is timed.
  kNoneRecent,  // Time races, so that no use is ever recent.
};

// What the quiet tenant saw.
struct Neighbourhood {
  // The bounds that hold in every world. Those in steps count from a request's arrival.
  static constexpr int kSmallStart = 1;
  static constexpr int kSmallFirstToken = 3;
  static constexpr int kSmallStartBesidePoolFillers = 70;
  static constexpr int kLargeStart = 150;
  // A large request waits for those that run, and an abandoned stream runs for up to 1,300 steps.
  static constexpr int kLargeStartBesideAbandoned = 1500;
  static constexpr double kLeastHits = 0.9;
  static constexpr double kLeastHitsWithoutKeys = 0.8;
  static constexpr double kMostSlowdown = 15;

  Hostility hostility{};
  bool one_address = false;  // Whether it has one tenant. Then only hits and gaps are promised.
  int small_start = 0;       // These two are the most steps that any small request took.
  int small_first_token = 0;
  int large_start = 0;
  int fair_start = 0;  // Beside sharers, of a request for nearly all of its share.
  // Where clients are told apart only by address, all have one salt. Then a crowd of them sends one
  // new prefix at once, and this many compute it.
  int crowd_misses = 0;
  double hits = 1;      // As a part of those that it has alone, in a pool the size of its share.
  double slowdown = 1;  // The 90th percentile, of the steps that both decode and prefill.

  // Names a bound that was broken, or is empty.
  [[nodiscard]] std::string broken_bound() const;
};

Neighbourhood live_with_neighbours(std::uint64_t seed, PlantedFault fault = PlantedFault::kNone);

}  // namespace oriel::test
