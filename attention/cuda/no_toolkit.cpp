// Replaces the CUDA back end in a build without the toolkit, so that a user who has a GPU is told
// why it goes unused.
#include <dlfcn.h>

#include "attention/backend.h"
#include "config/error.h"

namespace oriel {
namespace {

// CUresult values, from the driver's cuda.h.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;

// Asks the driver, which honours CUDA_VISIBLE_DEVICES and a container's limits.
bool has_nvidia_gpu() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return false;
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  if (init == nullptr) return false;
  const int status = init(0);
  return status != kNoDevice && status != kStubLibrary;
}

}  // namespace

std::optional<Backend> open_cuda_backend(DType /*weight_type*/, const GpuOptions& /*options*/) {
  if (!has_nvidia_gpu()) return std::nullopt;
  throw Error(
      "this machine has an NVIDIA GPU, but Oriel was built without CUDA; install the CUDA toolkit "
      "(12 or later) and build again, or pass --device cpu");
}

std::vector<Backend> open_cuda_backends(int /*count*/, DType weight_type,
                                        const GpuOptions& options) {
  open_cuda_backend(weight_type, options);
  return {};
}

}  // namespace oriel
