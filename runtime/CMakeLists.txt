set(sources block_kinds.cpp bounded.cpp checked_attention.cpp checked_collectives.cpp
    checked_device.cpp checked_experts.cpp checked_operations.cpp checked_recurrence.cpp
    inspector.cpp sample_check.cpp self_test.cpp trial.cpp weight_row.cpp)
list(TRANSFORM sources PREPEND self_test/)
oriel_library(self_test SOURCES ${sources} USES oriel_models PRIVATE_USES fmt::fmt)
oriel_library(cache_identity SOURCES cache_identity.cpp USES oriel_models PRIVATE_USES fmt::fmt)
