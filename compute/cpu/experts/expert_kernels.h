// The arithmetic that experts need beyond the dense matmul and the row kernels.
#pragma once

#include "compute/cpu/matmul/matmul_kernel.h"
#include "compute/cpu/matmul/mxfp4_matrix.h"
#include "compute/cpu/runtime/isa.h"

namespace oriel::cpu {

struct ExpertKernels {
  Mxfp4Layout layout;

  // This is MatmulKernel::multiply for MXFP4. It writes whole panels, even past the matrix's edge.
  // With bf16 dot products, its rows are pairs.
  void (*multiply)(Tensor in, const Mxfp4Matrix& matrix, Range panels, Tensor out);

  // Deinterleaves `pairs` in whole vectors, even past `count`. `even` may be `pairs`.
  void (*split_pairs)(const float* pairs, int count, float* even, float* odd);
  // gpt-oss's activation: see ExpertsSource.
  void (*clamped_swiglu)(const float* gate, const float* up, int count, float limit, float* out);
  // to += weight * in.
  void (*add_weighted)(const float* in, int count, float weight, float* to);
};

const ExpertKernels& expert_kernels(Isa isa);

}  // namespace oriel::cpu
