// The one queue on which all of a GPU's work runs, and the pinned memory through which the host's
// bytes reach it without waiting for earlier work.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

namespace oriel::cuda {

class Stream {
 public:
  Stream();
  ~Stream();

  [[nodiscard]] cudaStream_t handle() const { return stream_.get(); }

  // `from` may be reused as soon as this returns.
  void upload(std::span<const std::byte> from, void* to);
  // Waits for all earlier work.
  void download(const void* from, std::span<std::byte> to);
  void fill(void* to, std::size_t bytes, std::byte value);
  void wait();

 private:
  template <typename Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

  // Uploads fill one of these while the card drains the other.
  struct Staging {
    Staging();
    Owned<std::byte*> memory{nullptr, nullptr};
    Owned<cudaEvent_t> drained{nullptr, nullptr};
  };

  void swap_staging();

  Owned<cudaStream_t> stream_{nullptr, nullptr};
  std::array<Staging, 2> staging_;  // The first is being filled.
  std::size_t staged_ = 0;
};

}  // namespace oriel::cuda
