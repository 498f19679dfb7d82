// The driver's virtual memory. A range is mapped from its start upwards and unmapped from its end.
// As on a GPU, unmapping waits for no stream, so work that still needs the memory crashes.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <map>
#include <string_view>
#include <vector>

#include "tests/emulator/gpus.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/troubles.h"

namespace oriel::emulator {
namespace {

constexpr std::size_t kGranularity = 2 << 20;

struct Reservation {
  std::byte* start = nullptr;
  std::size_t bytes = 0;
  std::size_t mapped = 0;
  std::vector<std::size_t> pieces;
};

std::map<CUdeviceptr, Reservation> reservations;
std::map<CUmemGenericAllocationHandle, std::size_t> created;
CUmemGenericAllocationHandle last_created = 0;

// The reservation whose mapped memory ends at this address.
Reservation* mapped_up_to(CUdeviceptr address) {
  for (auto& [start, reservation] : reservations) {
    if (start + reservation.mapped == address) return &reservation;
  }
  return nullptr;
}

}  // namespace
}  // namespace oriel::emulator

using namespace oriel::emulator;

CUresult cuMemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp* /*prop*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  if (machine_has("no-virtual-memory")) return CUDA_ERROR_NOT_SUPPORTED;
  *bytes = kGranularity;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* start, std::size_t bytes, std::size_t /*alignment*/,
                             CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  const Turn turn;
  if (bytes == 0 || bytes % kGranularity != 0) return CUDA_ERROR_INVALID_VALUE;
  // With a gap after it, so that no range ends where another starts.
  void* const data =
      mmap(nullptr, bytes + kGranularity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *start = reinterpret_cast<CUdeviceptr>(data);
  reservations[*start] = {static_cast<std::byte*>(data), bytes};
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, std::size_t bytes) {
  const Turn turn;
  const Reservation* const range = mapped_up_to(start);
  if (range == nullptr || range->mapped > 0 || range->bytes != bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  munmap(range->start, bytes + kGranularity);
  reservations.erase(start);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* memory, std::size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  const Turn turn;
  if (bytes % kGranularity != 0 || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
      properties->location.id != active_gpu) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (bytes > free_gpu_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  *memory = ++last_created;
  created[*memory] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle memory) {
  const Turn turn;
  return created.erase(memory) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t offset,
                  CUmemGenericAllocationHandle memory, unsigned long long /*flags*/) {
  const Turn turn;
  Reservation* const range = mapped_up_to(start);
  if (range == nullptr || !created.contains(memory) || created[memory] != bytes || offset != 0 ||
      range->mapped + bytes > range->bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  range->mapped += bytes;
  range->pieces.push_back(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, std::size_t bytes, const CUmemAccessDesc* access,
                        std::size_t count) {
  const Turn turn;
  const Reservation* const range = mapped_up_to(start + bytes);
  if (range == nullptr || bytes > range->mapped || count != 1 ||
      access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  map_nan_at(range->start + range->mapped - bytes, bytes);
  set_gpu_range(range->start, range->mapped);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, std::size_t bytes) {
  const Turn turn;
  Reservation* const range = mapped_up_to(start + bytes);
  if (range == nullptr || range->pieces.empty() || range->pieces.back() != bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  range->pieces.pop_back();
  range->mapped -= bytes;
  set_gpu_range(range->start, range->mapped);
  const void* const gone = mmap(range->start + range->mapped, bytes, PROT_NONE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return gone == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/) {
#define ORIEL_ENTRY(symbol) {#symbol, reinterpret_cast<void*>(symbol)}
  static const std::map<std::string_view, void*> entries{ORIEL_ENTRY(cuMemGetAllocationGranularity),
                                                         ORIEL_ENTRY(cuMemAddressReserve),
                                                         ORIEL_ENTRY(cuMemAddressFree),
                                                         ORIEL_ENTRY(cuMemCreate),
                                                         ORIEL_ENTRY(cuMemRelease),
                                                         ORIEL_ENTRY(cuMemMap),
                                                         ORIEL_ENTRY(cuMemUnmap),
                                                         ORIEL_ENTRY(cuMemSetAccess)};
#undef ORIEL_ENTRY
  const auto found = entries.find(name);
  *function = found != entries.end() ? found->second : nullptr;
  return cudaSuccess;
}
