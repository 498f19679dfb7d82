oriel_test(tiers
  SOURCES disk_faults.cpp disk_faults_test.cpp disk_folder_test.cpp disk_tier_test.cpp
          host_tier_test.cpp owners_test.cpp pool_test.cpp tier_rig.cpp
  USES oriel_kvcache oriel_tiers oriel_models oriel_attention_cpu oriel_emulated_cuda)
target_link_options(tiers_test
  PRIVATE LINKER:--wrap=pread,--wrap=pwrite,--wrap=fallocate,--wrap=close)
target_compile_definitions(tiers_test PRIVATE ORIEL_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}")
