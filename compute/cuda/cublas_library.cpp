#include "compute/cuda/cublas_library.h"

#include <dlfcn.h>

#include <string>
#include <type_traits>

#include "config/error.h"

namespace oriel::cuda {
namespace {

// Compiles only if the header has this overload.
static_assert(std::is_pointer_v<decltype(static_cast<CublasGemm>(&cublasGemmEx))>);

// The loader's own search comes first, then the toolkit that Oriel was built with.
void* open_cublas() {
  const std::string name = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
  if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string reason = dlerror();
  const std::string in_toolkit = ORIEL_CUDA_LIBRARY_DIR "/" + name;
  if (void* library = dlopen(in_toolkit.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  throw Error("cannot load cuBLAS (" + reason +
              "); install it, add its folder to LD_LIBRARY_PATH, or pass --device cpu");
}

template <typename Function>
void look_up(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) throw Error(std::string("cuBLAS has no ") + name + "; reinstall it");
}

}  // namespace

CublasLibrary load_cublas() {
  void* const library = open_cublas();
  CublasLibrary cublas{};
  look_up(library, "cublasCreate_v2", cublas.create);
  look_up(library, "cublasDestroy_v2", cublas.destroy);
  look_up(library, "cublasSetStream_v2", cublas.set_stream);
  look_up(library, "cublasSetWorkspace_v2", cublas.set_workspace);
  look_up(library, "cublasSetMathMode", cublas.set_math_mode);
  look_up(library, "cublasGetStatusString", cublas.status_string);
  look_up(library, "cublasGemmEx", cublas.gemm);
  return cublas;
}

}  // namespace oriel::cuda
