#include "tests/scheduler/fake_tier.h"

#include <utility>

namespace oriel::test {

FakeTier::FakeTier(TierKind kind, std::int64_t blocks, TierTroubles tier_troubles)
    : troubles(tier_troubles),
      random_(troubles.seed),
      status_{.kind = kind, .capacity_bytes = blocks} {}

TierSecret FakeTier::secret() const {
  std::mt19937_64 bits(troubles.seed);
  return {bits(), bits(), bits(), bits()};
}

void FakeTier::touch(const PageKey& key) {
  const auto page = pages_.find(key);
  if (page != pages_.end()) order_.splice(order_.end(), order_, page->second.place);
}

bool FakeTier::save(const TierPage& page) {
  if (chance(troubles.refused_saves)) return false;
  verify(!contains(page.key), "a page is saved once");
  Page& saved = pages_[page.key];
  for (const BlockId block : page.blocks) saved.blocks.push_back(runner_->read_block(block));
  saved.owner = page.owner;
  saved.damaged = chance(troubles.damaged_pages);
  saved.place = order_.insert(order_.end(), page.key);
  ++status_.pages;
  ++status_.saved_pages;
  status_.used_bytes += std::ssize(page.blocks);
  while (status_.used_bytes > status_.capacity_bytes) forget(PageKey(order_.front()));
  return true;
}

void FakeTier::forget(const PageKey& key) {
  const auto page = pages_.extract(key);
  order_.erase(page.mapped().place);
  --status_.pages;
  status_.used_bytes -= std::ssize(page.mapped().blocks);
}

LoadId FakeTier::load(std::span<const TierPage> pages) {
  const LoadId id{++last_load_};
  std::vector<Wanted>& wanted = loads_[id];
  for (const TierPage& page : pages) {
    wanted.push_back({page.key, {page.blocks.begin(), page.blocks.end()}});
  }
  return id;
}

void FakeTier::cancel(LoadId load) {
  verify(loads_.erase(load) == 1, "only a load under way is cancelled");
}

bool FakeTier::fill(const std::vector<Wanted>& pages) {
  for (const Wanted& wanted : pages) {
    const auto page = pages_.find(wanted.key);
    if (page == pages_.end()) return false;
    if (page->second.damaged) {
      runner_->write_block(wanted.blocks.front(), {});
      forget(wanted.key);
      return false;
    }
    verify(wanted.blocks.size() == page->second.blocks.size(), "a page keeps its size");
    for (std::size_t i = 0; i < wanted.blocks.size(); ++i) {
      runner_->write_block(wanted.blocks[i], page->second.blocks[i]);
    }
    ++status_.loaded_pages;
  }
  return true;
}

bool FakeTier::poll(std::vector<LoadResult>& ended) {
  std::erase_if(loads_, [&](const auto& load) {
    if (chance(troubles.lateness)) return false;
    ended.push_back({load.first, fill(load.second)});
    if (!ended.back().succeeded) ++status_.failed_loads;
    return true;
  });
  for (const auto& done : std::exchange(clearings_, {})) done({});
  return is_loading();
}

void FakeTier::clear(std::optional<Owner> owner, ClearDone done) {
  for (const PageKey& key : std::vector(order_.begin(), order_.end())) {
    if (!owner || pages_.at(key).owner == owner) forget(key);
  }
  clearings_.push_back(std::move(done));
}

}  // namespace oriel::test
