#include "compute/cuda/collectives/nccl_library.h"

#include <dlfcn.h>

#include <string>
#include <type_traits>

#include "compute/cuda/runtime/nvidia_library.h"
#include "config/error.h"

#if __has_include(<nccl.h>)
#include <nccl.h>
#endif

namespace oriel::cuda {
namespace {

// Where NCCL's header is installed, static assertions check our declarations against it.
#ifdef NCCL_VERSION_CODE
template <typename Ours>
struct InNccl : std::type_identity<Ours> {};
template <>
struct InNccl<NcclStatus> : std::type_identity<ncclResult_t> {};
template <>
struct InNccl<NcclType> : std::type_identity<ncclDataType_t> {};
template <>
struct InNccl<NcclOperation> : std::type_identity<ncclRedOp_t> {};
template <typename Ours>
struct InNccl<Ours*> : std::type_identity<typename InNccl<Ours>::type*> {};
template <typename Result, typename... Parameters>
struct InNccl<Result(Parameters...)>
    : std::type_identity<typename InNccl<Result>::type(typename InNccl<Parameters>::type...)> {};

template <typename Ours>
constexpr bool same_value(Ours ours, typename InNccl<Ours>::type theirs) {
  return sizeof ours == sizeof theirs && static_cast<int>(ours) == theirs;
}

static_assert(same_value(NcclStatus::kSuccess, ncclSuccess) &&
              same_value(NcclStatus::kCudaError, ncclUnhandledCudaError) &&
              same_value(NcclStatus::kSystemError, ncclSystemError) &&
              same_value(NcclStatus::kInvalidArgument, ncclInvalidArgument) &&
              same_value(NcclStatus::kInvalidUsage, ncclInvalidUsage) &&
              same_value(NcclType::kF16, ncclFloat16) &&
              same_value(NcclType::kBF16, ncclBfloat16) &&
              same_value(NcclOperation::kSum, ncclSum));

#define ORIEL_IS_DECLARED_AS(function, name) \
  std::is_same_v<InNccl<decltype(function)>::type, std::add_pointer_t<decltype(name)>>
#else
#define ORIEL_IS_DECLARED_AS(function, name) true
#endif

void* open_nccl() {
  const NvidiaLibrary library = open_nvidia_library("libnccl.so.2");
  if (library.handle != nullptr) return library.handle;
  throw Error("--tensor-parallel-size needs NCCL, which cannot be loaded (" + library.failure +
              "); start with scripts/serve, which installs it, or add its folder to "
              "LD_LIBRARY_PATH");
}

void* nccl_function(void* library, const char* name) {
  if (void* function = dlsym(library, name)) return function;
  throw Error(std::string("NCCL has no ") + name + "; update it");
}

}  // namespace

NcclLibrary load_nccl() {
  void* const library = open_nccl();
  NcclLibrary nccl{};
#define ORIEL_LOOK_UP(member, name)                       \
  static_assert(ORIEL_IS_DECLARED_AS(nccl.member, name)); \
  nccl.member = reinterpret_cast<decltype(nccl.member)>(nccl_function(library, #name))
  ORIEL_LOOK_UP(version, ncclGetVersion);
  ORIEL_LOOK_UP(open_all, ncclCommInitAll);
  ORIEL_LOOK_UP(destroy, ncclCommDestroy);
  ORIEL_LOOK_UP(abort, ncclCommAbort);
  ORIEL_LOOK_UP(link_status, ncclCommGetAsyncError);
  ORIEL_LOOK_UP(status_string, ncclGetErrorString);
  ORIEL_LOOK_UP(all_reduce, ncclAllReduce);
  ORIEL_LOOK_UP(all_gather, ncclAllGather);
#undef ORIEL_LOOK_UP
  return nccl;
}

}  // namespace oriel::cuda
