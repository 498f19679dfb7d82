oriel_library(scheduler
  SOURCES admission.cpp cache_report.cpp drafter.cpp engine.cpp engine_mailbox.cpp loads.cpp
          mask_account.cpp mask_budget.cpp
          scheduler.cpp sequence.cpp settings.cpp speculation.cpp step_costs.cpp tree_outline.cpp
          waiting_queue.cpp
  USES oriel_kvcache
  PRIVATE_USES spdlog::spdlog Threads::Threads)
