// Remembers, for longer than the cache can, when sequences were last computed. It tells a request
// that comes back after its prefix was evicted from one that is new. It holds hashes in a table of
// fixed size, so it can forget or be wrong: it steers eviction, and never decides what is reused.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "step/types.h"

namespace oriel {

class RecentPrefixes {
 public:
  // Records `tokens`. Returns when a sequence was recorded that is a prefix of them and longer than
  // `hit`, if one was.
  std::optional<std::int64_t> record(std::uint64_t salt, std::span<const Token> tokens,
                                     Position hit, std::int64_t now);

 private:
  struct Entry {
    std::uint64_t hash = 0;
    std::int64_t time = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace oriel
