// Decides from its header alone whether a request is served, so that a refusal costs no parsing and
// little reading.
#pragma once

#include "config/options.h"
#include "server/key_ring.h"
#include "server/origins.h"
#include "server/routes.h"

namespace oriel {

// How a client has reached the server.
struct Arrival {
  bool over_loopback = false;
  bool spare = false;  // Its connection is past the limit, and only for the open routes.
};

class Gate {
 public:
  Gate(const AccessOptions& options, const Capacity& capacity);

  [[nodiscard]] int tenants() const { return keys_.tenants(); }

  // Sets the request's caller. Throws ApiError to refuse it, and returns false if it has answered
  // the request itself. `route` is null if there is none.
  bool screen(const Service& service, const Route* route, const HeaderOf& header,
              const Arrival& arrival, HttpRequest& request, Response& response) const;

  // Throws a 429 if the queue has no place for the caller.
  void check_queue(const Service& service, const Caller& caller) const;

 private:
  void check_key(Access needed, const HeaderOf& header, HttpRequest& request) const;

  bool has_admin_key_;
  KeyRing keys_;
  OriginPolicy origins_;
  Capacity capacity_;
};

}  // namespace oriel
