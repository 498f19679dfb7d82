// The few NCCL functions in use. They are looked up at run time, and only for more than one GPU.
// The toolkit does not come with NCCL's header, so its types are declared here.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

struct ncclComm;

namespace oriel::cuda {

enum class NcclStatus {
  kSuccess = 0,
  kCudaError = 1,
  kSystemError = 2,
  kInvalidArgument = 4,
  kInvalidUsage = 5
};
enum class NcclType { kF16 = 6, kBF16 = 9 };
enum class NcclOperation { kSum = 0 };

struct NcclLibrary {
  NcclStatus (*version)(int* code);
  NcclStatus (*open_all)(ncclComm** communicators, int count, const int* gpus);
  NcclStatus (*destroy)(ncclComm*);
  NcclStatus (*abort)(ncclComm*);
  NcclStatus (*link_status)(ncclComm*, NcclStatus* status);
  const char* (*status_string)(NcclStatus);
  NcclStatus (*all_reduce)(const void* from, void* to, std::size_t count, NcclType, NcclOperation,
                           ncclComm*, cudaStream_t);
  NcclStatus (*all_gather)(const void* from, void* to, std::size_t count, NcclType, ncclComm*,
                           cudaStream_t);
};

// Throws Error if the library is not installed. It stays loaded.
NcclLibrary load_nccl();

}  // namespace oriel::cuda
