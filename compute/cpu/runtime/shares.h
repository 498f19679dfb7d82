// Cuts a line of equal cells of work into the tasks of one job.
//
// Each thread's *share* is one unbroken stretch, and the same one whenever the work is the same. A
// share is cut into tasks of a half, a quarter and so on, so that a thread that ends early can
// steal the small ones.
#pragma once

#include <algorithm>
#include <cstdint>

namespace oriel::cpu {

struct Cells {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

class Shares {
 public:
  Shares() = default;
  // A cell costs `cost` multiply-adds. No share is cut into tasks of fewer than `fewest` cells.
  Shares(std::int64_t cells, std::int64_t cost, std::int64_t fewest, int threads)
      : cells_(cells),
        shares_(static_cast<int>(
            std::clamp<std::int64_t>(std::min(cells * cost / kLeastShare, cells), 1, threads))) {
    // The pool deals task t + threads to the thread that has task t.
    if (shares_ < std::max(threads, 2)) return;
    fewest = std::max(fewest, (kLeastTask + cost - 1) / cost);
    while ((cells_ / shares_ >> cuts_) >= fewest) ++cuts_;
  }

  [[nodiscard]] int tasks() const { return shares_ * cuts_; }

  [[nodiscard]] Cells of_task(int task) const {
    const int share = task % shares_;
    const int cut = task / shares_;
    const std::int64_t end = cells_ * (share + 1) / shares_;
    const std::int64_t size = end - cells_ * share / shares_;
    return {end - (size >> cut), end - (cut + 1 < cuts_ ? size >> (cut + 1) : 0)};
  }

 private:
  // In multiply-adds, the least work that repays using another thread, and cutting off another
  // task.
  static constexpr std::int64_t kLeastShare = 80 << 10;
  static constexpr std::int64_t kLeastTask = 4 << 20;

  std::int64_t cells_ = 0;
  int shares_ = 0;
  int cuts_ = 1;
};

}  // namespace oriel::cpu
