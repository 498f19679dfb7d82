#include "models/layers/workspace.h"

#include "config/error.h"

namespace oriel {
namespace {

DType type_of(const ScratchKind& kind, DType activation_type) {
  return kind.fp32 ? DType::kF32 : activation_type;
}

}  // namespace

std::uint64_t scratch_bytes(const ScratchCols& cols, DType activation_type, int rows) {
  std::uint64_t bytes = 0;
  for (const auto& [kind, count] : cols)
    bytes += size_of(type_of(kind, activation_type)) * rows * count;
  return bytes;
}

Scratch::Scratch(Device& device, DType type, int max_rows, int max_cols)
    : buffer_(max_cols > 0 ? device.memory().allocate(size_of(type) * max_rows * max_cols)
                           : Buffer()),
      type_(type) {}

Tensor Scratch::view(int rows, int cols) const {
  expect(size_of(type_) * rows * cols <= buffer_.bytes(), "an activation fits its scratch memory");
  return {buffer_.data(), type_, rows, cols, cols};
}

Workspace::Workspace(Device& device, const ScratchCols& cols, int rows) {
  for (const auto& [kind, count] : cols) {
    scratch_.try_emplace(kind, device, type_of(kind, device.activation_type()), rows, count);
  }
}

}  // namespace oriel
