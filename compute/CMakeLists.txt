oriel_library(compute USES oriel_step)
add_subdirectory(cpu)
add_subdirectory(cuda)
