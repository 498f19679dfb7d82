// The server's log lines. None holds a prompt, or any client's bytes unescaped.
#pragma once

#include <chrono>
#include <string_view>

#include "server/exchange.h"

namespace oriel {

// A response that was not delivered is logged as 499, as nginx does.
void log_exchange(const HttpRequest& request, const Response& response,
                  std::chrono::duration<double, std::milli> took, bool delivered);

// For what ends a connection but not the server.
void log_fault(std::string_view what);

void log_accept_failure(std::string_view what);

}  // namespace oriel
