#include "compute/cuda/matmul/blas.h"

#include <cstdio>
#include <string>

#include "compute/cuda/runtime/status.h"
#include "compute/device_call.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

// The sizes that the cuBLAS manual recommends.
std::size_t workspace_bytes(const Gpu& gpu) { return gpu.major >= 9 ? 32 << 20 : 4 << 20; }

cudaDataType cublas_type(DType type) {
  if (type == DType::kF32) return CUDA_R_32F;
  return type == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace

Blas::Blas(const Gpu& gpu, const Stream& stream)
    : cublas_(load_cublas()), workspace_(allocate_on_gpu(workspace_bytes(gpu))) {
  cublasHandle_t handle = nullptr;
  check(cublas_.create(&handle), "start");
  handle_ = {handle, [this](cublasHandle_t ending) {
               const DeviceCall call;  // It waits for the GPU.
               if (const auto status = cublas_.destroy(ending); status != CUBLAS_STATUS_SUCCESS) {
                 std::fprintf(stderr, "cuBLAS failed to stop: %s\n", cublas_.status_string(status));
               }
             }};
  // The stream must be set first, since setting it resets the workspace.
  check(cublas_.set_stream(handle, stream.handle()), "take a stream");
  check(cublas_.set_workspace(handle, workspace_.data(), workspace_.bytes()), "take a workspace");
  // Without this mode, a split-K matmul may add its partial sums in 16 bits.
  check(cublas_.set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "set its precision");
}

// cuBLAS is column-major, so it sees each matrix transposed: out^T = weights * in^T.
void Blas::multiply(Tensor in, Tensor weights, bool accumulate, Tensor out) {
  const float alpha = 1;
  const float beta = accumulate ? 1 : 0;
  check(cublas_.gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, weights.rows, in.rows, in.cols,
                     &alpha, weights.data, cublas_type(weights.type), weights.stride, in.data,
                     cublas_type(in.type), in.stride, &beta, out.data, cublas_type(out.type),
                     out.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
        "multiply");
}

void Blas::check(cublasStatus_t status, const char* action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  std::string message =
      std::string("cuBLAS failed to ") + action + ": " + cublas_.status_string(status);
  // cublasCreate may report a lack of GPU memory with either status.
  if (status == CUBLAS_STATUS_ALLOC_FAILED || status == CUBLAS_STATUS_NOT_INITIALIZED) {
    message += std::string("; if the GPU is out of memory, ") + kToSaveMemory;
  }
  throw Error(message);
}

}  // namespace oriel::cuda
