#include "server/log.h"

#include <spdlog/spdlog.h>

namespace oriel {

void log_exchange(const HttpRequest& request, const Response& response,
                  std::chrono::duration<double, std::milli> took, bool delivered) {
  spdlog::level::level_enum level = spdlog::level::info;
  if (request.path == "/health") level = spdlog::level::debug;  // Routers ask every few seconds.
  if (response.status >= 500) level = spdlog::level::err;
  if (!spdlog::should_log(level)) return;

  std::string detail;
  if (response.pending) {
    detail = response.pending->summary();
  } else if (response.status >= 500) {
    detail = " " + excerpt(response.body);  // A 4xx may quote the request, but this cannot.
  }
  const auto shown = [](const std::string& text) { return text.empty() ? "-" : excerpt(text); };
  spdlog::log(level, "{} {} {} {:.1f}ms{}", shown(request.method), shown(request.path),
              delivered ? response.status : 499, took.count(), detail);
}

void log_fault(std::string_view what) { spdlog::error("Dropped a connection: {}", excerpt(what)); }

void log_accept_failure(std::string_view what) {
  spdlog::warn("Cannot accept connections for now: {}", what);
}

}  // namespace oriel
