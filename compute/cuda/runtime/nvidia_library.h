// Opens cuBLAS or NCCL. The copy that belongs to this build wins over any other on the machine,
// which may be older than the GPU: first the one in a package's lib/oriel, then the one that the
// build was configured with, and only then whichever the system's loader finds.
#pragma once

#include <string>

namespace oriel::cuda {

struct NvidiaLibrary {
  void* handle = nullptr;  // The handle for dlsym. It is never closed.
  std::string path;
  std::string failure;  // The loader's reason, if there is no handle.
};

// `name` is a file name, such as libnccl.so.2.
NvidiaLibrary open_nvidia_library(const std::string& name);

}  // namespace oriel::cuda
