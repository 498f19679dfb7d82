oriel_library(attention_cpu
  SOURCES cpu_attention.cpp flash_kernel.cpp page_store.cpp segment_view.cpp
  USES oriel_attention oriel_compute_cpu)
