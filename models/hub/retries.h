// When a failed request is tried again. The waits are at least those of huggingface_hub.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "config/error.h"

namespace oriel::hub {

// A failure that another try may not meet.
class TransientError : public Error {
 public:
  static constexpr const char* kCheckNetwork = "check the network, the proxy and HF_ENDPOINT";

  explicit TransientError(const std::string& message, const char* what_to_do = kCheckNetwork,
                          std::chrono::seconds wait = {})
      : Error(message), advice(what_to_do), retry_after(wait) {}

  const char* advice;                // For the user, once the tries have run out.
  std::chrono::seconds retry_after;  // The wait that the server asked for, or zero.
};

using Sleep = std::function<void(std::chrono::milliseconds)>;

// Calls `attempt` until it throws no TransientError. It gives up after seven tries in a row that
// did not raise `progress`, or if the server asks for a wait of more than an hour.
void with_retries(
    const Sleep& sleep, const std::function<void()>& attempt,
    const std::function<std::uint64_t()>& progress = [] { return 0; });

}  // namespace oriel::hub
