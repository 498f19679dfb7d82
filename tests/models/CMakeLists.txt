oriel_test(memory_plan SOURCES memory_plan_test.cpp USES oriel_models)
