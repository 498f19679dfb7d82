// Views of two-dimensional arrays in host and device memory. A view owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace oriel {

// kF8 is e4m3. Only a checkpoint's weight matrices have it, and they come with scales.
enum class DType { kF32, kF16, kBF16, kF8 };

constexpr std::size_t size_of(DType type) {
  if (type == DType::kF8) return 1;
  return type == DType::kF32 ? 4 : 2;
}

// A block of scales spans whole rows, or a multiple of this many columns.
inline constexpr int kScaleRun = 64;

// The factors of an FP8 matrix: a row-major grid, with one for each block of weights. To take a
// part of the matrix, leave the grid alone and move `first_row` and `first_col`, the latter by a
// multiple of kScaleRun unless the grid has one column.
struct BlockScales {
  const std::byte* data = nullptr;
  DType type = DType::kF32;
  int grid_cols = 1;
  int block_rows = 1;
  int block_cols = 1;
  int first_row = 0;
  int first_col = 0;

  [[nodiscard]] const std::byte* of(std::int64_t row, std::int64_t col) const {
    return data + ((first_row + row) / block_rows * grid_cols + (first_col + col) / block_cols) *
                      size_of(type);
  }
};

// Weights kept as scale * (code - zero), with a scale and a zero for each group of a row's inputs.
struct IntegerFormat {
  int bits = 0;   // Of a code: 4 or 8, and on the CPU also 5 or 6. With 0 there are no integers.
  int group = 0;  // A multiple of 32 inputs, or 0 for a whole row. The last group may be short.
  bool symmetric = false;           // Every zero is 2^(bits - 1).
  DType scale_type = DType::kBF16;  // Holds every scale exactly.

  [[nodiscard]] int groups(int inputs) const { return group == 0 ? 1 : (inputs - 1) / group + 1; }
  bool operator==(const IntegerFormat&) const = default;
};

class StoredIntegers;  // See integer_rows.h.

// A row-major matrix in a checkpoint. `data` need not be aligned.
struct HostTensor {
  const std::byte* data = nullptr;
  DType type = DType::kF32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  BlockScales scales = {};  // For kF8.
  // Elements between one row's end and the next one's start. Only a GPU loads a matrix with any.
  std::int64_t gap = 0;
  // With bits, the device keeps this matrix as integers, which it gets from read_integers.
  IntegerFormat integers = {};
  // If set, the checkpoint has those integers, and `data` is null. The matrix is then [outputs,
  // inputs] of them from scales.first_row and scales.first_col, the latter a multiple of 32 that
  // starts a group (or lies in the only one). Otherwise `data` is quantised as it is read.
  std::shared_ptr<const StoredIntegers> stored = {};

  [[nodiscard]] std::int64_t stride() const { return cols + gap; }
};

// Row-major activations in device memory, one row a token.
struct Tensor {
  void* data = nullptr;
  DType type = DType::kF32;
  int rows = 0;
  int cols = 0;
  int stride = 0;  // Elements from one row to the next.

  [[nodiscard]] Tensor slice_rows(int first, int count) const {
    const std::size_t offset = static_cast<std::size_t>(first) * stride * size_of(type);
    return {static_cast<std::byte*>(data) + offset, type, count, cols, stride};
  }
  [[nodiscard]] Tensor slice_cols(int first, int count) const {
    return {static_cast<std::byte*>(data) + first * size_of(type), type, rows, count, stride};
  }
};

// An array in device memory. The host must not dereference it.
template <typename T>
struct DeviceSpan {
  T* data = nullptr;
  std::size_t size = 0;

  [[nodiscard]] bool empty() const { return size == 0; }
  [[nodiscard]] DeviceSpan subspan(std::size_t first, std::size_t count) const {
    return {data + first, count};
  }
};

}  // namespace oriel
