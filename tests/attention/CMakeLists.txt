oriel_test(cpu_attention SOURCES cpu_attention_test.cpp cpu_layers_test.cpp pool_residence_test.cpp pool_layout_test.cpp
           USES oriel_attention_cpu oriel_layer_checks)

# A program of its own, since it replaces malloc, which ThreadSanitizer cannot bear.
if(ORIEL_SANITIZE STREQUAL "thread")
  return()
endif()
oriel_test(cpu_step SOURCES cpu_step_test.cpp USES oriel_attention_cpu oriel_models)
# It counts allocations in one way with AddressSanitizer, and in another without.
target_compile_options(cpu_step_test PRIVATE $<$<BOOL:${ORIEL_SANITIZE}>:-fsanitize=address>)
