// The collective operations of the GPUs that a model is split across. Each rank has its own
// Collectives and its own host thread, and all ranks make the same calls in the same order.
#pragma once

#include <functional>

#include "compute/tensor.h"

namespace oriel {

class Collectives {
 public:
  virtual ~Collectives() = default;

  // An all-reduce: replaces every rank's `values` with the sum over all ranks, in the same bits on
  // each. `values` is whole rows of the activation type, a multiple of 4 long. The operation is
  // queued, and a graph may capture it.
  virtual void sum(Tensor values) = 0;
  // While this is set, the same terms always give the same sum, as they do on a deterministic
  // device. Otherwise a switch that does the adding may use a different order at each call. The
  // device must be idle.
  virtual void order_sums(bool ordered) = 0;

  // Runs `launch`, which queues work with sums in it, while the other ranks do nothing but that.
  virtual void launch_together(const std::function<void()>& launch) = 0;
  // Returns whether `holds` is true on every rank. It waits for their threads, but for no device.
  [[nodiscard]] virtual bool on_all_ranks(bool holds) = 0;

  // Any thread may call these two, and neither waits.

  // Throws Error if the link to the other ranks has failed.
  virtual void check_link() = 0;
  // Ends any wait for other ranks, on the host or the device. Later calls throw Error.
  virtual void abort() = 0;
};

}  // namespace oriel
