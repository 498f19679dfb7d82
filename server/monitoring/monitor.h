// What the server keeps in order to show itself.
#pragma once

#include <chrono>
#include <memory>

#include "server/fields/screen.h"
#include "server/monitoring/process_usage.h"
#include "server/monitoring/traffic.h"
#include "server/monitoring/tree_views.h"

namespace oriel {

struct Monitor {
  // The engine's callbacks share these two, since they may outlive the server.
  std::shared_ptr<Traffic> traffic = std::make_shared<Traffic>();
  std::shared_ptr<TreeViews> trees = std::make_shared<TreeViews>();
  UnknownFields unknown_fields;
  ProcessWatch process;  // For the socket thread.
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
};

}  // namespace oriel
