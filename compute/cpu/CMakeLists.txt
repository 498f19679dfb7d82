oriel_library(compute_cpu
  SOURCES cpu_device.cpp cpu_diagnostics.cpp cpu_experts.cpp expert_kernels.cpp expert_routes.cpp
          host_memory.cpp integer_kernel.cpp integer_matrix.cpp integer_section.cpp
          isa.cpp matmul_kernel.cpp memory.cpp mxfp4_matrix.cpp packed_matrix.cpp resources.cpp
          row_kernels.cpp sampler.cpp thread_pool.cpp
  USES oriel_compute PkgConfig::highway Threads::Threads)
