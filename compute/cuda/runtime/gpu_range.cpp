#include "compute/cuda/runtime/gpu_range.h"

#include <cuda.h>

#include <cstdio>
#include <numeric>
#include <string>

#include "compute/cuda/runtime/gpu.h"
#include "compute/cuda/runtime/status.h"
#include "compute/device_call.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

// Memory can be unmapped only in the pieces in which it was mapped. Each costs a few driver calls.
constexpr std::size_t kPieceBytes = std::size_t{32} << 20;

// Looks up a driver function through the runtime, to avoid linking libcuda. It may return null.
template <typename Function>
Function* driver_function(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kOldestVersion = 12000;
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &address, kOldestVersion, cudaEnableDefault);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &address, cudaEnableDefault);
#endif
  return status == cudaSuccess ? reinterpret_cast<Function*>(address) : nullptr;
}

struct VirtualMemory {
// NOLINTBEGIN(bugprone-macro-parentheses): it makes a declaration.
#define ORIEL_DRIVER_FUNCTION(member, name) \
  decltype(name)* member = driver_function<decltype(name)>(#name)
  // NOLINTEND(bugprone-macro-parentheses)
  ORIEL_DRIVER_FUNCTION(granularity, cuMemGetAllocationGranularity);
  ORIEL_DRIVER_FUNCTION(reserve, cuMemAddressReserve);
  ORIEL_DRIVER_FUNCTION(unreserve, cuMemAddressFree);
  ORIEL_DRIVER_FUNCTION(create, cuMemCreate);
  ORIEL_DRIVER_FUNCTION(release, cuMemRelease);
  ORIEL_DRIVER_FUNCTION(map, cuMemMap);
  ORIEL_DRIVER_FUNCTION(unmap, cuMemUnmap);
  ORIEL_DRIVER_FUNCTION(set_access, cuMemSetAccess);
#undef ORIEL_DRIVER_FUNCTION

  [[nodiscard]] bool is_complete() const {
    return granularity && reserve && unreserve && create && release && map && unmap && set_access;
  }
};

void check_driver(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  throw Error(std::string("the NVIDIA driver failed to ") + action + ", with error " +
              std::to_string(status));
}

class GpuRange final : public AddressRange {
 public:
  explicit GpuRange(Stream& compute) : compute_(compute) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    check(cudaGetDevice(&properties_.location.id), "name the GPU");
  }
  GpuRange(const GpuRange&) = delete;
  GpuRange& operator=(const GpuRange&) = delete;

  ~GpuRange() override {
    if (start_ == 0) return;
    const DeviceCall call;
    const cudaError_t finished = cudaStreamSynchronize(compute_.handle());
    check_quietly(finished, "finish its work");
    try {
      unmap_from(0);
      check_driver(driver_.unreserve(start_, reserved_), "free addresses");
    } catch (const Error& error) {
      // After a GPU fault, which was reported above, this error would only repeat it.
      if (finished == cudaSuccess) std::fprintf(stderr, "%s\n", error.what());
    }
  }

  bool reserve(std::size_t bytes) {
    std::size_t unit = 0;
    if (!driver_.is_complete() ||
        driver_.granularity(&unit, &properties_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) !=
            CUDA_SUCCESS) {
      return false;
    }
    piece_ = std::lcm(unit, kPieceBytes);
    reserved_ = in_whole_pieces(bytes);
    CUdeviceptr start = 0;
    if (driver_.reserve(&start, reserved_, unit, 0, 0) != CUDA_SUCCESS) return false;
    start_ = start;
    // Only a successful mapping proves that the GPU supports virtual memory.
    return map_piece() == CUDA_SUCCESS;
  }

  [[nodiscard]] std::byte* data() const override {
    return reinterpret_cast<std::byte*>(start_);  // NOLINT(performance-no-int-to-ptr)
  }

  void resize(std::size_t bytes) override {
    const std::size_t wanted = in_whole_pieces(bytes);
    const std::size_t before = mapped_;
    expect(wanted <= reserved_, "a range stays within its addresses");
    // Unlike cudaFree, cuMemUnmap does not wait for kernels that still use the memory.
    if (wanted < mapped_) compute_.wait();
    unmap_from(wanted);
    while (mapped_ < wanted) {
      const CUresult status = map_piece();
      if (status == CUDA_SUCCESS) continue;
      unmap_from(before);
      if (status != CUDA_ERROR_OUT_OF_MEMORY) check_driver(status, "map memory");
      throw Error("the GPU is out of memory: the cache needs " +
                  std::to_string((wanted - before) >> 20) + " MiB more and " +
                  std::to_string(free_gpu_memory() >> 20) +
                  " MiB are free; give it a smaller size");
    }
  }

 private:
  [[nodiscard]] std::size_t in_whole_pieces(std::size_t bytes) const {
    return (bytes + piece_ - 1) / piece_ * piece_;
  }

  CUresult map_piece() {
    const DeviceCall call;
    CUmemGenericAllocationHandle memory = 0;
    CUresult status = driver_.create(&memory, piece_, &properties_, 0);
    if (status != CUDA_SUCCESS) return status;
    status = driver_.map(start_ + mapped_, piece_, 0, memory, 0);
    const CUresult released = driver_.release(memory);  // The mapping keeps the memory alive.
    if (status != CUDA_SUCCESS) return status;
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    status = driver_.set_access(start_ + mapped_, piece_, &access, 1);
    mapped_ += piece_;
    return status != CUDA_SUCCESS ? status : released;
  }

  void unmap_from(std::size_t offset) {
    while (mapped_ > offset) {
      const DeviceCall call;
      check_driver(driver_.unmap(start_ + mapped_ - piece_, piece_), "unmap memory");
      mapped_ -= piece_;
    }
  }

  Stream& compute_;
  VirtualMemory driver_;
  CUmemAllocationProp properties_{};
  CUdeviceptr start_ = 0;
  std::size_t piece_ = kPieceBytes;
  std::size_t reserved_ = 0;
  std::size_t mapped_ = 0;
};

}  // namespace

std::unique_ptr<AddressRange> reserve_on_gpu(Stream& compute, std::size_t bytes) {
  auto range = std::make_unique<GpuRange>(compute);
  if (!range->reserve(bytes)) return nullptr;
  return range;
}

}  // namespace oriel::cuda
