// Explains a request's hit, from what its own salt has cached and nothing else.
#pragma once

#include "kvcache/load.h"
#include "scheduler/sequence.h"

namespace oriel {

// What admission found for a sequence. It is taken before the lease changes the tree.
struct Finding {
  Position matched = 0;  // In the tree or a tier.
  bool goes_on = false;  // Whether the tree has other tokens after those.
  std::array<int, kTierKinds> loaded{};
};

Finding find_cached(const Match& match, Position stored, const Load* load);

// `sequence` has just taken its first lease.
CacheReport report_on(const Sequence& sequence, const Finding& finding, const Cache& cache);

}  // namespace oriel
