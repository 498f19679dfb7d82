// What all requests together may hold. Each takes a share and gives it back when it ends, so the
// queue stays bounded however many clients there are.
#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>

#include "server/limits.h"

namespace oriel {

struct Quota {
  std::string_view what;
  std::size_t most = 0;
  std::atomic<std::size_t> taken = 0;
};

class Share {
 public:
  explicit Share(Quota& quota) : quota_(quota) {}
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share() { quota_.taken -= size_; }

  // Throws a 429, and stays as it is, if the quota has no room for the growth.
  void resize(std::size_t size);

 private:
  Quota& quota_;
  std::size_t size_ = 0;
};

struct Quotas {
  explicit Quotas(const Capacity& capacity)
      : body_bytes{"bytes of large request bodies", capacity.body_bytes},
        choices{"unfinished completions", capacity.choices},
        prompt_tokens{"prompt tokens", capacity.prompt_tokens} {}

  Quota body_bytes;
  Quota choices;
  Quota prompt_tokens;
};

}  // namespace oriel
