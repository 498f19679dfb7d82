oriel_library(tiers
  SOURCES cache_folder.cpp digest.cpp disk_clears.cpp disk_file.cpp disk_loads.cpp disk_threads.cpp
          disk_tier.cpp file_digest.cpp folder_clearing.cpp folder_keeper.cpp host_tier.cpp
          lineage.cpp page_index.cpp segment.cpp staging.cpp
  USES oriel_step Threads::Threads
  PRIVATE_USES Boost::headers PkgConfig::xxhash)
