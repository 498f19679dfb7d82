oriel_test(memory_plan SOURCES footprint_test.cpp memory_plan_test.cpp
           USES oriel_models oriel_attention_cpu)
