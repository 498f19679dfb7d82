oriel_library(scheduler
  SOURCES engine.cpp scheduler.cpp sequence.cpp settings.cpp waiting_queue.cpp
  USES oriel_kvcache
  PRIVATE_USES spdlog::spdlog Threads::Threads)
