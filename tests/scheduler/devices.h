// How long steps take on made-up devices. The formula is not the scheduler's: reading the weights
// overlaps with the arithmetic, and a mixture of experts reads more of them for more tokens.
#pragma once

#include <algorithm>
#include <cmath>

#include "scheduler/step_costs.h"
#include "step/plan.h"

namespace oriel::test {

// Its times are in milliseconds.
struct MadeUpDevice {
  double weights = 0;      // To read the weights that one token uses.
  double all_experts = 1;  // How many times as much all of the weights take.
  double token = 0;        // The arithmetic of one token, without attention.
  double key_read = 0;
  double key_attended = 0;
  double launches = 0;  // What a step with prefill adds, since it has no graph.

  // With `decodes_only`, as if the plan had no prefill.
  [[nodiscard]] StepTime time_of(const StepPlan& plan, bool decodes_only = false) const {
    int rows = 0;
    bool prefills = false;
    double attention = 0;
    for (const Chunk& chunk : plan.chunks) {
      if (decodes_only && chunk.size() > 1) continue;
      rows += chunk.size();
      prefills = prefills || chunk.size() > 1;
      attention += std::max(key_read * chunk.end,
                            key_attended * chunk.size() * (chunk.begin + chunk.end) / 2);
    }
    if (rows == 0) return {};
    const double read = weights * all_experts * (1 - std::pow(1 - 1 / all_experts, rows));
    return std::chrono::duration<double, std::milli>(std::max(read, token * rows) + attention +
                                                     (prefills ? launches : 0));
  }
};

inline constexpr MadeUpDevice kSmallCpu{6, 1, 1.1, 5e-4, 4e-4};
inline constexpr MadeUpDevice kLargeGpu{6, 1, 0.025, 5e-5, 1e-6, 2};
inline constexpr MadeUpDevice kOffloadedExperts{20, 16, 0.05, 5e-5, 1e-6, 2};

}  // namespace oriel::test
