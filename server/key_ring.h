// The server's keys, and whose each is. Only their digests are kept.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"
#include "server/exchange.h"

namespace oriel {

class KeyRing {
 public:
  // The keys of `api_key_file` must be in `api_keys` already.
  explicit KeyRing(const AccessOptions& options);

  [[nodiscard]] bool has_api_keys() const { return has_api_keys_; }
  [[nodiscard]] int tenants() const { return tenants_; }

  // Its time depends neither on which key this is, nor on how much of one it matches.
  [[nodiscard]] std::optional<Caller> find(std::string_view key) const;
  // One who has shown no key.
  [[nodiscard]] Caller anyone() const {
    return {.admin = keys_.empty(), .sees_all = !has_api_keys_};
  }

 private:
  using Digest = std::array<unsigned char, 32>;
  struct Key {
    Digest digest;
    int tenant;
    std::string label;
    std::string salt;
    bool admin;
  };

  std::vector<Key> keys_;
  bool has_api_keys_;
  int tenants_ = 1;
};

}  // namespace oriel
