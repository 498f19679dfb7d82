oriel_library(attention SOURCES pool_layout.cpp USES oriel_compute)
add_subdirectory(cpu)
add_subdirectory(cuda)
