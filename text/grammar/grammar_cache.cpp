#include "text/grammar/grammar_cache.h"

#include <algorithm>
#include <utility>

namespace oriel::grammar {

std::shared_ptr<const Grammar> GrammarCache::find(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  Entry& entry = *found->second;
  Shelf& from = shelf_of(entry);
  entry.reused = true;
  Shelf& to = shelf_of(entry);
  to.entries.splice(to.entries.begin(), from.entries, found->second);
  from.bytes -= entry.bytes;
  to.bytes += entry.bytes;
  return entry.compiled;
}

void GrammarCache::keep(int tenant, std::string key, std::shared_ptr<const Grammar> compiled,
                        std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (index_.contains(key)) return;
  Shelf& shelf = shelves_[tenant][0];
  shelf.entries.push_front(Entry{std::move(key), std::move(compiled), bytes, tenant});
  index_.emplace(shelf.entries.front().key, shelf.entries.begin());
  shelf.bytes += bytes;
  for (bytes_ += bytes; bytes_ > most_bytes_;) evict();
}

void GrammarCache::evict() {
  const auto held = [](const auto& tenant) {
    return tenant.second[0].bytes + tenant.second[1].bytes;
  };
  std::array<Shelf, 2>& shelves = std::ranges::max_element(shelves_, {}, held)->second;
  Shelf& shelf = *std::ranges::max_element(shelves, {}, &Shelf::bytes);
  const Entry& oldest = shelf.entries.back();
  shelf.bytes -= oldest.bytes;
  bytes_ -= oldest.bytes;
  index_.erase(oldest.key);
  shelf.entries.pop_back();
}

}  // namespace oriel::grammar
