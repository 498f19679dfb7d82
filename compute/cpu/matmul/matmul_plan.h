// Cuts a matmul into tasks. The product is a grid of cells, each a unit of columns by a band of
// rows. They are numbered down the columns, so a thread's share reads one unbroken part of the
// weights. If shares would then be too narrow, the rows are first divided into groups, each
// numbered that way.
#pragma once

#include <algorithm>
#include <cstdint>

#include "compute/cpu/runtime/shares.h"
#include "compute/cpu/runtime/thread_pool.h"

namespace oriel::cpu {

// A block with at least this many rows is *tall*: it is bound by compute, not by memory.
inline constexpr int kTallBlockRows = 48;

// Reading a weight from memory takes about as long as multiplying this many rows by it.
inline constexpr int kRowsOfReading = 4;

struct MatmulSizes {
  int rows = 0;
  int units = 0;
  std::int64_t unit_weights = 0;
  int fewest_units = 0;  // A task should not be narrower than this.
};

class MatmulPlan {
 public:
  MatmulPlan() = default;
  // Bands are tall, unless that would leave threads without a cell.
  MatmulPlan(const MatmulSizes& sizes, int threads)
      : rows_(sizes.rows),
        units_(sizes.units),
        groups_(std::clamp(sizes.fewest_units * threads / units_, 1,
                           std::max(rows_ / (2 * kTallBlockRows), 1))),
        bands_(std::max({1, rows_ / groups_ / kTallBlockRows,
                         std::min(threads / units_, rows_ / kRowsOfReading) / groups_})),
        shares_(std::int64_t{groups_} * bands_ * units_,
                sizes.unit_weights * (rows_ / groups_ / bands_ + kRowsOfReading),
                std::int64_t{bands_} * sizes.fewest_units, threads) {}

  [[nodiscard]] int tasks() const { return shares_.tasks(); }

  // Returns the units that this thread starts with, as a hint. They may be none.
  [[nodiscard]] Range first_units(int thread) const {
    if (thread >= tasks() || groups_ > 1) return {};
    const Range cells = cells_of(thread);
    return {cells.begin / bands_, ceil_div(cells.end, bands_)};
  }

  // Calls body(rows, units) for the few rectangles that make up a task.
  template <typename Body>
  void for_each_rectangle(int task, const Body& body) const {
    for (Range cells = cells_of(task); cells.size() > 0;) {
      const int unit = cells.begin / bands_ % units_;
      const int above = cells.begin / bands_ / units_ * bands_;
      const int first = cells.begin % bands_;
      const int bands = std::min(bands_ - first, cells.size());
      const int units = bands == bands_ ? std::min(cells.size() / bands_, units_ - unit) : 1;
      body(Range{first_row(above + first), first_row(above + first + bands)},
           Range{unit, unit + units});
      cells.begin += bands * units;
    }
  }

 private:
  [[nodiscard]] Range cells_of(int task) const {
    const Cells cells = shares_.of_task(task);
    return {static_cast<int>(cells.begin), static_cast<int>(cells.end)};
  }
  [[nodiscard]] int first_row(int band) const {
    return even_part(rows_, groups_ * bands_, band).begin;
  }

  int rows_ = 0;
  int units_ = 1;
  int groups_ = 1;
  int bands_ = 1;  // In a group.
  Shares shares_;
};

}  // namespace oriel::cpu
