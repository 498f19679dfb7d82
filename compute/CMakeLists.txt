oriel_library(compute SOURCES basis.cpp integer_rows.cpp matrix_source.cpp quantizer.cpp
              USES oriel_step)
# So that the quantiser's selections vectorise. It changes no value.
target_compile_options(oriel_compute PRIVATE -fno-trapping-math)
add_subdirectory(cpu)
add_subdirectory(cuda)
