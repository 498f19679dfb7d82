oriel_library(kvcache
  SOURCES audit.cpp cache.cpp eviction_order.cpp footprint.cpp lease.cpp page_pool.cpp
          radix_tree.cpp
  USES oriel_step Boost::headers)
