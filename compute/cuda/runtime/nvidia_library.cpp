#include "compute/cuda/runtime/nvidia_library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <system_error>

namespace oriel::cuda {
namespace {

std::string path_to_load(const std::string& name) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  for (const fs::path& folder :
       {prefix / "lib/oriel", fs::path(ORIEL_NCCL_DIR), fs::path(ORIEL_CUDA_LIBRARY_DIR)}) {
    // A relative path would load whatever is in the working folder.
    if (folder.is_absolute() && fs::exists(folder / name, ignored)) return folder / name;
  }
  return name;
}

}  // namespace

NvidiaLibrary open_nvidia_library(const std::string& name) {
  void* const handle = dlopen(path_to_load(name).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return {.failure = dlerror()};
  link_map* loaded = nullptr;
  const bool described = dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0;
  return {.handle = handle, .path = described ? loaded->l_name : name};
}

}  // namespace oriel::cuda
