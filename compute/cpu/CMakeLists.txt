oriel_library(compute_cpu
  SOURCES
    cpu_device.cpp cpu_operations.cpp
    experts/cpu_experts.cpp experts/expert_choice.cpp experts/expert_kernels.cpp
    experts/expert_routes.cpp
    matmul/block_matrix.cpp matmul/dense_matmul.cpp matmul/formats.cpp matmul/integer_kernel.cpp
    matmul/integer_matrix.cpp matmul/integer_section.cpp matmul/matmul_kernel.cpp
    matmul/mxfp4_matrix.cpp matmul/packed_matrix.cpp
    rows/low_rank.cpp rows/row_kernels.cpp
    runtime/cpu_diagnostics.cpp runtime/host_memory.cpp runtime/isa.cpp runtime/memory.cpp
    runtime/numa.cpp runtime/resources.cpp runtime/thread_pool.cpp
    sampling/sampler.cpp
  USES oriel_compute PkgConfig::highway Threads::Threads)
