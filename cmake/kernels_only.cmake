# ORIEL_KERNELS_ONLY: the CUDA back end and its checks, for a machine with the toolkit alone.

if(NOT ORIEL_HAS_CUDA)
  message(FATAL_ERROR "ORIEL_KERNELS_ONLY needs the CUDA toolkit, 12 or later.")
endif()

add_subdirectory(weights)

# These folders' own lists also define targets that need outside libraries.
oriel_library(compute USES oriel_weights)
oriel_library(attention SOURCES attention/pool_layout.cpp attention/state_step.cpp
  USES oriel_compute)

add_subdirectory(compute/cuda)
add_subdirectory(attention/cuda)
enable_testing()
add_subdirectory(tests/kernels)
