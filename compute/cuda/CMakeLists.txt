# All that the emulator runs too. It has its own stand-ins for cuBLAS and NCCL.
set(sources blas.cpp card.cpp card_matrix.cpp cuda_device.cpp row_kernels.cu sample_kernel.cu
    sampler.cpp status.cpp stream.cpp event.cpp step_kernels.cu tallies.cpp upload_bundle.cpp
    cuda_experts.cpp expert_cache.cpp expert_layout.cpp expert_offload.cpp few_rows_kernel.cu
    many_rows_kernel.cu product_plan.cpp routing_kernels.cu weight_packing.cu card_memory.cpp
    card_range.cpp copy_kernel.cu integer_pieces.cpp meeting.cpp nccl_collectives.cpp
    card_diagnostics.cpp)
list(APPEND sources build_fit.cpp)
oriel_emulate(${sources})

if(ORIEL_HAS_CUDA)
  # The static runtime looks for the driver only when it is called, so no driver is needed to start.
  oriel_library(compute_cuda SOURCES ${sources} cublas_library.cpp nccl_library.cpp
                nvidia_library.cpp
                USES oriel_compute CUDA::cudart_static PRIVATE_USES ${CMAKE_DL_LIBS})
  set_property(SOURCE nvidia_library.cpp PROPERTY COMPILE_DEFINITIONS
    ORIEL_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}" ORIEL_NCCL_DIR="${ORIEL_NCCL_DIR}")
  set_property(SOURCE build_fit.cpp PROPERTY COMPILE_DEFINITIONS ORIEL_NVCC="${CUDAToolkit_VERSION}"
    ORIEL_COMPILED_CARDS="${ORIEL_COMPILED_CARDS}" ORIEL_KNOWN_CARDS="${ORIEL_KNOWN_CARDS}")
endif()
