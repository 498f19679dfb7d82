// Views of two-dimensional arrays in host and device memory. A view owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>

namespace oriel {

enum class DType { kF32, kF16, kBF16 };

constexpr std::size_t size_of(DType type) { return type == DType::kF32 ? 4 : 2; }

// A row-major matrix in a checkpoint. `data` need not be aligned.
struct HostTensor {
  const std::byte* data = nullptr;
  DType type = DType::kF32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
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
