#include "kvcache/recent_prefixes.h"

#include <xxhash.h>

namespace oriel {
namespace {

constexpr std::size_t kRememberedSequences = 16'384;

// Sequences are known by their longest prefix that is a multiple of this.
constexpr Position kHashedRun = 32;

}  // namespace

std::optional<std::int64_t> RecentPrefixes::record(std::uint64_t salt,
                                                   std::span<const Token> tokens, Position hit,
                                                   std::int64_t now) {
  if (std::ssize(tokens) < kHashedRun) return std::nullopt;
  entries_.resize(kRememberedSequences);
  std::optional<std::int64_t> seen;
  std::uint64_t hash = salt;
  for (Position end = kHashedRun; end <= std::ssize(tokens); end += kHashedRun) {
    hash = XXH64(&tokens[end - kHashedRun], kHashedRun * sizeof(Token), hash);
    const Entry& entry = entries_[hash % kRememberedSequences];
    if (end > hit && entry.hash == hash) seen = entry.time;
  }
  entries_[hash % kRememberedSequences] = {hash, now};
  return seen;
}

}  // namespace oriel
