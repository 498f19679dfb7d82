// Sends many small uploads as one copy, which a kernel then scatters. Each copy between two kernels
// makes the GPU switch between its compute and copy engines, whatever the copy's size.
#pragma once

#include <span>
#include <vector>

#include "compute/cuda/sampling/step_kernels.h"

namespace oriel::cuda {

class UploadBundle {
 public:
  explicit UploadBundle(Stream& stream);

  // Adds an upload to the bundle, or returns false if the caller must send it separately.
  bool take(std::span<const std::byte> from, void* to);
  void send();

 private:
  [[nodiscard]] bool overlaps(const std::byte* to, std::size_t bytes) const;

  Stream& stream_;
  Buffer gpu_bytes_;
  std::vector<std::byte> bytes_;
  std::vector<UploadPiece> pieces_;
  bool sending_ = false;
};

}  // namespace oriel::cuda
