// Single HTTP requests over libcurl. Redirects are the caller's to follow, one request each, and
// the token goes only to the endpoint's own scheme, host and port.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "config/error.h"
#include "models/hub/settings.h"

namespace oriel::hub {

// A failure that another try may not meet.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message, std::chrono::seconds wait = {})
      : Error(message), retry_after(wait) {}

  std::chrono::seconds retry_after;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // Names are in lower case.
  std::string redirect;                        // An absolute URL, or empty.

  // Empty if there is no such header.
  [[nodiscard]] std::string header(const std::string& name) const;
};

// Takes the next bytes of a 2xx response's body. What it throws ends the request.
using BodySink = std::function<void(const Response&, std::string_view bytes)>;

// For one thread at a time. Keeps its connections open between requests.
class HttpSession {
 public:
  explicit HttpSession(const Settings& settings);

  Response head(const std::string& url, std::chrono::milliseconds timeout);
  Response get(const std::string& url, std::uint64_t first_byte, const BodySink& sink);

 private:
  Response perform(const std::string& url, const BodySink* sink);

  const Settings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// "scheme://host", with the port unless it is the usual one: the part of a URL that is safe to log.
std::string origin_of(const std::string& url);

std::string url_escape(std::string_view text, bool keep_slashes);

}  // namespace oriel::hub
