oriel_library(attention_cpu
  SOURCES cpu_attention.cpp cpu_recurrence.cpp flash_kernel.cpp key_index.cpp page_store.cpp
          pool_residence.cpp scan_kernel.cpp segment_view.cpp
  USES oriel_attention oriel_compute_cpu)
