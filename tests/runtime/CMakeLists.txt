oriel_test(tolerance SOURCES tolerance_test.cpp USES oriel_self_test)

add_executable(two_models two_models.cpp)
target_link_libraries(two_models PRIVATE oriel_runtime oriel_emulated_cuda)
