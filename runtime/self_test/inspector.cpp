#include "runtime/self_test/inspector.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "config/error.h"
#include "weights/dtype.h"

namespace oriel::self_test {
namespace {

constexpr std::size_t kInspectedBytes = 8 << 20;
constexpr int kBands = 8;
constexpr int kComparedRows = 8;
constexpr int kComparedCols = 48;
constexpr int kSuspectRows = 4;

std::vector<int> numbers_below(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

template <typename Bits>
int first_with_bits(const std::byte* values, int count, Bits mask) {
  for (int i = 0; i < count; ++i) {
    Bits bits = 0;
    std::memcpy(&bits, values + i * sizeof bits, sizeof bits);
    if ((bits & mask) == mask) return i;
  }
  return count;
}

}  // namespace

HostRows::HostRows(Device& device, Tensor tensor)
    : HostRows(device, tensor, numbers_below(tensor.rows)) {}

HostRows::HostRows(Device& device, Tensor tensor, std::vector<int> rows)
    : shape_(tensor), rows_(std::move(rows)) {
  std::erase_if(rows_, [&](int row) { return row >= tensor.rows || tensor.cols == 0; });
  const std::size_t size = size_of(tensor.type);
  bytes_.resize(size * tensor.stride * rows_.size());
  // Each run of neighbouring rows is one download.
  for (std::size_t first = 0, last = 0; first < rows_.size(); first = ++last) {
    while (last + 1 < rows_.size() && rows_[last + 1] == rows_[last] + 1) ++last;
    device.ops().download(
        tensor.slice_rows(rows_[first], 1).data,
        std::span(bytes_).subspan(size * first * tensor.stride,
                                  size * ((last - first) * tensor.stride + tensor.cols)));
  }
}

const std::byte* HostRows::address_of(int row, int col) const {
  const auto found = std::ranges::lower_bound(rows_, row);
  expect(found != rows_.end() && *found == row && col < cols(), "a value was copied to the host");
  return &bytes_[size_of(shape_.type) * ((found - rows_.begin()) * shape_.stride + col)];
}

float HostRows::at(int row, int col) const { return read_float(address_of(row, col), shape_.type); }

std::vector<float> HostRows::row(int row, int first_col, int count) const {
  if (count == 0) return {};
  return floats_of({address_of(row, first_col), shape_.type, 1, count});
}

// An infinity or a NaN has every bit of its exponent set.
int HostRows::first_not_finite(int row) const {
  const std::byte* const values = address_of(row, 0);
  if (shape_.type == DType::kF32) return first_with_bits<std::uint32_t>(values, cols(), 0x7f800000);
  return first_with_bits<std::uint16_t>(values, cols(),
                                        shape_.type == DType::kF16 ? 0x7c00 : 0x7f80);
}

void Inspector::begin(std::string operation, Tensor out, KernelNames earlier) {
  operation_ = std::move(operation);
  launches_ = std::move(earlier);
  rows_ = out.rows;
  const std::size_t row_bytes = size_of(out.type) * std::max(out.stride, 1);
  const auto band = static_cast<int>(kInspectedBytes / kBands / row_bytes) + 1;
  inspected_ =
      numbers_below(static_cast<int>(std::min<std::int64_t>(rows_, std::int64_t{kBands} * band)));
  const int left_out = rows_ - static_cast<int>(inspected_.size());
  for (int& row : inspected_) row += row / band * left_out / (kBands - 1);
}

void Inspector::begin(const std::string& operation, Tensor out,
                      std::span<const HostTensor> weights) {
  begin(weights.front().type.name() + " " + operation, out, sources_.packers);
}

HostNorm Inspector::copy(const Norm& norm) const {
  return {norm.kind, norm.epsilon, copy(norm.weight), copy(norm.bias)};
}

std::vector<int> Inspector::pick(int count, int wanted) {
  std::vector<int> picked = numbers_below(std::min(count, wanted));
  if (count <= wanted) return picked;
  // Tiles are powers of two, so an odd step visits each place in one.
  const int step = (count / wanted - 1) | 1;
  const int offset = ++picks_ * 7 % (count - (wanted - 1) * step);
  for (int& number : picked) number = offset + number * step;
  picked.front() = 0;
  picked.back() = count - 1;
  return picked;
}

std::vector<int> Inspector::pick_rows(int wanted) {
  std::vector<int> rows = pick(static_cast<int>(inspected_.size()), wanted);
  for (int& row : rows) row = inspected_[row];
  return rows;
}

void Inspector::compare(Tensor out, std::span<const int> rows, std::span<const int> cols,
                        const Reference& reference) {
  const HostRows found = copy(out);
  const auto check = [&](int row, int col) {
    compare(found.at(row, col), stored(reference(row, col), out.type), row, col);
  };
  for (const int row : rows) {
    for (const int col : cols) check(row, col);
  }
  int suspects = 0;
  for (const int row : inspected_) {
    const int col = found.first_not_finite(row);
    if (col < out.cols && suspects++ < kSuspectRows) check(row, col);
  }
}

void Inspector::compare(Tensor out, const Reference& reference) {
  const std::vector<int> rows = pick_rows(kComparedRows);
  compare(out, rows, pick(out.cols, kComparedCols), reference);
}

void Inspector::compare(double found, Bounded expected, int row, int col) {
  if (!expected.is_known()) return skip();
  const double difference = std::abs(found - expected.value);
  require(difference <= expected.error, [&] {
    return fmt::format("row {}, column {} is {:.6g}, but must be within {:.2g} of {:.6g}", row, col,
                       found, expected.error, expected.value);
  });
  double& worst = findings_[operation_].worst_share;
  if (difference > 0) worst = std::max(worst, difference / expected.error);
}

void Inspector::compare_bytes(const void* on_device, std::span<const std::byte> expected) {
  const std::vector<std::byte> found =
      copy<std::byte>({static_cast<const std::byte*>(on_device), expected.size()});
  const auto differing = std::ranges::mismatch(found, expected).in1;
  require(differing == found.end(), [&] {
    return fmt::format("byte {} of {} is wrong", differing - found.begin(), found.size());
  });
}

void Inspector::require(bool holds, const std::function<std::string()>& otherwise) {
  if (!holds) throw Error(otherwise());
  Finding& finding = findings_[operation_];
  ++finding.comparisons;
  finding.kernels.insert(launches_.begin(), launches_.end());
}

std::string Inspector::context() const {
  std::string text = operation_;
  if (rows_ > 0) text += fmt::format(" of {} row{}", rows_, rows_ == 1 ? "" : "s");
  if (!launches_.empty()) text += fmt::format(" (kernels: \"{}\")", fmt::join(launches_, "\", \""));
  return text;
}

}  // namespace oriel::self_test
