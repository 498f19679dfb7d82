// A tier over a HashRunner's memory, whose troubles come from a seed: it refuses saves, loses
// pages, and fills a load's blocks at any moment between the load's start and its late or failed
// end.
#pragma once

#include <list>
#include <map>
#include <random>
#include <vector>

#include "step/tier.h"
#include "tests/scheduler/hash_runner.h"

namespace oriel::test {

struct TierTroubles {
  std::uint64_t seed = 0;
  // Chances in a hundred.
  int refused_saves = 0;
  int damaged_pages = 0;
  int lateness = 0;  // That a load stays under way at a poll.
};

class FakeTier final : public Tier {
 public:
  FakeTier(TierKind kind, std::int64_t blocks, TierTroubles troubles = {});

  // Its pages outlive any one runner, as a disk's do.
  void attach(HashRunner& runner) { runner_ = &runner; }
  [[nodiscard]] bool is_loading() const { return !loads_.empty(); }

  [[nodiscard]] TierSecret secret() const override;
  [[nodiscard]] bool contains(const PageKey& key) const override { return pages_.contains(key); }
  void touch(const PageKey& key) override;
  bool save(const TierPage& page) override;
  LoadId load(std::span<const TierPage> pages) override;
  void cancel(LoadId load) override;
  bool poll(std::vector<LoadResult>& ended) override;
  void clear(std::optional<Owner> owner, ClearDone done) override;
  [[nodiscard]] TierStatus status() const override { return status_; }

  TierTroubles troubles;

 private:
  struct Page {
    std::vector<std::vector<Hash>> blocks;
    bool damaged = false;
    Owner owner{};
    std::list<PageKey>::iterator place;
  };
  struct Wanted {
    PageKey key;
    std::vector<BlockId> blocks;
  };

  bool chance(int percent) { return static_cast<int>(random_() % 100) < percent; }
  bool fill(const std::vector<Wanted>& pages);
  void forget(const PageKey& key);

  HashRunner* runner_ = nullptr;
  std::mt19937_64 random_;
  TierStatus status_;  // In blocks, not bytes.
  std::map<PageKey, Page> pages_;
  std::list<PageKey> order_;  // The next to be forgotten first.
  std::map<LoadId, std::vector<Wanted>> loads_;
  std::uint64_t last_load_ = 0;
  std::vector<ClearDone> clearings_;
};

}  // namespace oriel::test
