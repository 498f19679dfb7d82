// Checks one operation at a time. An operation's reference starts from the very inputs that the
// device had, so no error carries from one operation to the next, and a wrong one is named.
//
// A check calls `begin`, copies the inputs, has the device do the work, and calls `compare`.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "attention/backend.h"
#include "runtime/self_test/bounded.h"
#include "runtime/self_test/self_test.h"

namespace oriel::self_test {

// A host copy of some of a tensor's rows. The rows keep the numbers that they have in the tensor.
class HostRows {
 public:
  // `rows` are ascending. Those past the tensor's end are left out.
  HostRows(Device& device, Tensor tensor, std::vector<int> rows);
  // Copies every row.
  HostRows(Device& device, Tensor tensor);

  [[nodiscard]] int cols() const { return shape_.cols; }
  [[nodiscard]] float at(int row, int col) const;
  [[nodiscard]] std::vector<float> row(int row, int first_col, int count) const;
  [[nodiscard]] std::vector<float> row(int row) const { return this->row(row, 0, cols()); }
  // The row's first column that is infinite or NaN, or else cols().
  [[nodiscard]] int first_not_finite(int row) const;

 private:
  [[nodiscard]] const std::byte* address_of(int row, int col) const;

  Tensor shape_;
  std::vector<int> rows_;
  std::vector<std::byte> bytes_;
};

// Memoises `make`: each key's value is computed at its first use, and kept.
template <typename Key, typename Make>
auto remembered(const Make& make) {
  return [make, made = std::map<Key, decltype(make(Key()))>()](Key key) mutable -> const auto& {
    const auto found = made.find(key);
    return found != made.end() ? found->second : made.emplace(key, make(key)).first->second;
  };
}

class Inspector {
 public:
  using Reference = std::function<Bounded(int row, int col)>;

  // Both must outlive it.
  Inspector(const Backend& backend, const WeightSources& sources)
      : backend_(backend), sources_(sources), record_(*backend.diagnostics, launches_) {}

  [[nodiscard]] Device& device() const { return *backend_.device; }
  [[nodiscard]] const LinearWeights& source_of(const Matrix& matrix) const {
    return sources_.matrices.at(&matrix);
  }

  // Of an output over 8 MiB, only eight bands of rows are inspected. `earlier` names kernels that
  // have run before, and whose faults would first show here.
  void begin(std::string operation, Tensor out, KernelNames earlier = {});
  // This overload is for an operation that reads weights. An error also names the packing kernels.
  void begin(const std::string& operation, Tensor out, std::span<const HostTensor> weights);
  // Copies the inspected rows of a tensor that has as many rows as the output.
  [[nodiscard]] HostRows copy(Tensor tensor) const { return {device(), tensor, inspected_}; }
  [[nodiscard]] HostNorm copy(const Norm& norm) const;
  template <typename T>
  [[nodiscard]] std::vector<T> copy(DeviceSpan<const T> values) const {
    std::vector<T> host(values.size);
    device().ops().download(values.data, std::as_writable_bytes(std::span(host)));
    return host;
  }

  // Picks up to `wanted` numbers below `count`: the first, the last, and others that change with
  // each call, so that they cover every position in a kernel's tile in turn.
  [[nodiscard]] std::vector<int> pick(int count, int wanted);
  // Picks in the same way among the inspected rows.
  [[nodiscard]] std::vector<int> pick_rows(int wanted);

  // These throw Error at the first wrong value. Besides the cells that they are asked to check,
  // they check a few that are not finite, so that a NaN cannot pass unseen into later operations.
  void compare(Tensor out, std::span<const int> rows, std::span<const int> cols,
               const Reference& reference);
  void compare(Tensor out, const Reference& reference);
  void compare(double found, Bounded expected, int row, int col);
  void compare_bytes(const void* on_device, std::span<const std::byte> expected);
  // Counts a value that cannot be checked.
  void skip() { ++findings_[operation_].skipped; }
  // Throws Error unless `holds`, for a check with no number to compare. `otherwise` gives the text.
  void require(bool holds, const std::function<std::string()>& otherwise);

  // The last operation begun, for an error: `norm of 8 rows (kernels: "normalize")`. Empty if
  // there has been none.
  [[nodiscard]] std::string context() const;
  [[nodiscard]] const KernelNames& launches() const { return launches_; }
  [[nodiscard]] const Findings& findings() const { return findings_; }

 private:
  const Backend& backend_;
  const WeightSources& sources_;
  std::string operation_;
  int rows_ = 0;
  std::vector<int> inspected_;
  int picks_ = 0;
  KernelNames launches_;
  LaunchRecord record_;
  Findings findings_;
};

}  // namespace oriel::self_test
