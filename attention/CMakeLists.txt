oriel_library(attention SOURCES pool_layout.cpp state_step.cpp USES oriel_compute)
add_subdirectory(cpu)
add_subdirectory(cuda)
