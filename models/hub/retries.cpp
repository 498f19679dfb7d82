#include "models/hub/retries.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>

namespace oriel::hub {

void with_retries(const Sleep& sleep, const std::function<void()>& attempt,
                  const std::function<std::uint64_t()>& progress) {
  using namespace std::chrono_literals;
  constexpr std::array<std::chrono::milliseconds, 6> kWaits{200ms, 1s, 2s, 4s, 8s, 8s};
  constexpr auto kLongestWait = 1h;

  std::uint64_t furthest = progress();
  for (std::size_t failures = 0;; ++failures) {
    try {
      attempt();
      return;
    } catch (const TransientError& error) {
      if (const std::uint64_t reached = progress(); reached > furthest) {
        furthest = reached;
        failures = 0;
      }
      if (failures == kWaits.size() || error.retry_after > kLongestWait) throw;
      // The server may have rounded its figure down, so the wait is one second longer.
      const std::chrono::milliseconds asked = error.retry_after > 0s ? error.retry_after + 1s : 0s;
      const std::chrono::milliseconds wait = std::max(kWaits[failures], asked);
      spdlog::warn("{}; trying again in {:.1f} s", error.what(), wait / 1.0s);
      sleep(wait);
    }
  }
}

}  // namespace oriel::hub
