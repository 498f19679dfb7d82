oriel_test(tolerance SOURCES tolerance_test.cpp USES oriel_self_test)
