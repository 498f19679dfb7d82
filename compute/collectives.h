// What the devices that share a model do together. Each rank has its own Collectives and its own
// host thread, and all ranks make the same calls in the same order.
#pragma once

#include <functional>

#include "compute/tensor.h"

namespace oriel {

class Collectives {
 public:
  virtual ~Collectives() = default;

  // Replaces every rank's `values` with the sum over all ranks, in the same bits on each. They are
  // whole rows of the activation type, a multiple of 4 long. It is queued, and may be captured.
  virtual void sum(Tensor values) = 0;
  // While this is set, the same terms always give the same sum, as they do on a deterministic
  // device. Otherwise a switch that adds them may take another order at each call. The device must
  // be idle.
  virtual void order_sums(bool ordered) = 0;

  // Runs `launch`, which queues work with sums in it, while the other ranks do nothing but that.
  virtual void launch_together(const std::function<void()>& launch) = 0;
  // Whether it holds on every rank. It waits for their threads, but for no device.
  [[nodiscard]] virtual bool on_all_ranks(bool holds) = 0;

  // Any thread may call these two, and neither waits.

  // Throws Error if the link to the other ranks has failed.
  virtual void check_link() = 0;
  // Frees the thread and the device from waiting for other ranks. Later calls throw Error.
  virtual void abort() = 0;
};

}  // namespace oriel
