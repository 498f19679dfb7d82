// Finds a request's handler. Whatever goes wrong in it comes back as a response.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/handlers.h"

namespace oriel {

// What a caller must show, on a server that has keys. With none, only the last asks anything: that
// the caller is on loopback.
enum class Access {
  kOpen,
  kKey,
  kAdminOrOwner,  // The same as the next, or with no admin key one that has a cache of its own.
  kAdmin,         // The admin key, or the server's only key.
};

struct Route {
  std::string_view method;
  std::string_view path;  // One that ends in a slash, but for "/", takes every path under it.
  Handler* handler;
  Access access = Access::kKey;
  bool generates = false;  // Whether it takes a place in the queue.
  ErrorFormat error_format = openai_error;

  [[nodiscard]] bool covers(std::string_view asked) const {
    return path.size() > 1 && path.ends_with('/') ? asked.starts_with(path) : asked == path;
  }
};

std::span<const Route> routes();

// Null if there is none.
const Route* find_route(std::string_view method, std::string_view path);

// The path of a request target, in the form that HttpRequest holds.
std::string path_of(std::string_view target);

// A GET is answered at once. A POST may take as long as its body is large.
void respond(const Service& service, const HttpRequest& request, Response& response);

// Runs `response.slow_part`.
void finish_responding(Response& response);

// The shape that errors have on a path.
ErrorFormat error_format_of(std::string_view path);

// Advances `response.pending`, and says whether the response is complete.
bool advance(Response& response);

}  // namespace oriel
