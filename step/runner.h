// Turns a step's plan into tokens. Only the engine thread calls it.
#pragma once

#include "step/plan.h"

namespace oriel {

class Runner {
 public:
  virtual ~Runner() = default;

  // Replaces `result`'s contents. An exception means that the device has failed for good.
  virtual void run(const StepPlan& plan, StepResult& result) = 0;
};

}  // namespace oriel
