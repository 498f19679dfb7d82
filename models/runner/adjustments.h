// Turns a request's penalties, logit bias and banned tokens into one adjustment for each token that
// they touch. They are worked out from the sequence itself, so preemption cannot change them.
#pragma once

#include <span>
#include <vector>

#include "compute/sample_row.h"
#include "step/plan.h"

namespace oriel {

// Returns the penalties for the first token that `chunk` samples. Their `sequence` is null if the
// request has none.
Penalties penalties_of(const Chunk& chunk);

class Adjustments {
 public:
  // Reserves room for `max_rows` rows that each touch every token; little of it is ever resident.
  Adjustments(int vocab_size, int max_rows);

  // Returns the adjustments for the token that `chunk` samples at `next`. They last until clear().
  std::span<const LogitAdjustment> add_row(const Chunk& chunk, Position next, bool with_penalties);
  void clear() { entries_.clear(); }

 private:
  struct Seen {
    int entry = -1;  // The token's index in entries_, while a row is being built.
    int generated = 0;
  };

  LogitAdjustment& entry_for(Token token);

  std::vector<Seen> seen_;  // By token.
  std::vector<LogitAdjustment> entries_;
};

}  // namespace oriel
