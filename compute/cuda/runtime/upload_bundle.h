// Sends many small uploads as one copy, which a kernel then deals out. A copy between two kernels
// costs the GPU a change of engines, whatever its size.
#pragma once

#include <span>
#include <vector>

#include "compute/cuda/sampling/step_kernels.h"

namespace oriel::cuda {

class UploadBundle {
 public:
  explicit UploadBundle(Stream& stream);

  // False if the upload must go alone.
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
