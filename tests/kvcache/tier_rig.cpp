#include "tests/kvcache/tier_rig.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include "config/error.h"

namespace oriel::test {

std::shared_ptr<std::byte> LateCopier::allocate(std::size_t bytes) {
  const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
  return {memory, memory->data()};
}

CopyId LateCopier::copy_out(BlockId from, std::byte* to) {
  waiting_.emplace_back([this, from, to] { std::ranges::copy(pool_.at(from), to); });
  return CopyId{++asked_};
}

CopyId LateCopier::copy_in(const std::byte* from, BlockId to) {
  waiting_.emplace_back([this, from, to] { pool_[to].assign(from, from + block_bytes_); });
  return CopyId{++asked_};
}

bool LateCopier::finished(CopyId copy) {
  if (!paused) run_until(raw(copy));
  return raw(copy) <= asked_ - waiting_.size();
}

std::vector<std::byte>& LateCopier::block(BlockId id) {
  run_until(abandoned_);
  return pool_[id];
}

void LateCopier::run_until(std::uint64_t copy) {
  for (; asked_ - waiting_.size() < copy; waiting_.pop_front()) waiting_.front()();
}

PageKey TierRig::key(int page) {
  const std::uint64_t spread = (page + 1ULL) * 0x9e3779b97f4a7c15;
  return {spread, spread >> 7};
}

std::vector<int> TierRig::kept_of(int pages) const {
  std::vector<int> kept = pages_in(0, pages);
  std::erase_if(kept, [&](int page) { return !has(page); });
  return kept;
}

std::vector<std::byte> TierRig::contents_of(int page, int part) const {
  std::vector<std::byte> bytes(copier.block_bytes());
  std::uint64_t state = key(page)[0] + part;
  for (std::size_t i = 0; i < bytes.size(); i += 1 + i / 64) {
    state = state * 6364136223846793005 + 1;
    bytes[i] = static_cast<std::byte>(state >> 56);
  }
  return bytes;
}

bool TierRig::save(int page, int blocks) {
  std::vector<BlockId> ids;
  for (int part = 0; part < blocks; ++part) {
    copier.block(ids.emplace_back(BlockId{++last_block_})) = contents_of(page, part);
  }
  return tier->save({key(page), ids, owner});
}

void TierRig::store(int first, int end, int blocks) {
  for (int page = first; page < end; ++page) poll_until([&] { return save(page, blocks); });
  settle();
}

LoadId TierRig::start_load(const std::vector<int>& pages, int blocks) {
  Wanted wanted;
  wanted.blocks.reserve(pages.size() * blocks);
  std::vector<TierPage> asked;
  for (const int page : pages) {
    for (int part = 0; part < blocks; ++part) {
      wanted.blocks.push_back(BlockId{++last_block_});
      wanted.contents.push_back(contents_of(page, part));
    }
    asked.push_back({key(page), std::span(wanted.blocks).last(blocks)});
  }
  const LoadId id = tier->load(asked);
  loads_[id] = std::move(wanted);
  results_.erase(id);
  return id;
}

bool TierRig::end_load(LoadId load) {
  poll_until([&] { return was_reported(load); });
  if (!results_[load]) return false;
  const Wanted& wanted = loads_[load];
  for (std::size_t i = 0; i < wanted.blocks.size(); ++i) {
    expect(copier.block(wanted.blocks[i]) == wanted.contents[i],
           "a loaded block is as it was saved");
  }
  return true;
}

const std::vector<BlockId>& TierRig::blocks_of(LoadId load) const { return loads_.at(load).blocks; }

std::string TierRig::clear(std::optional<Owner> whose) {
  std::optional<std::string> answer;
  tier->clear(whose, [&](const ClearResult& result) {
    answer = result.error;
    left = result.left;
  });
  poll_until([&] { return answer.has_value(); });
  return *answer;
}

bool TierRig::poll() {
  std::vector<LoadResult> ended;
  const bool busy = tier->poll(ended);
  for (const auto [id, succeeded] : ended) {
    expect(results_.emplace(id, succeeded).second, "a load is reported once");
  }
  return busy;
}

void TierRig::poll_until(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!done()) {
    expect(std::chrono::steady_clock::now() < deadline, "the tier gets there in the end");
    poll();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void TierRig::settle() {
  poll_until([&] { return !poll(); });
}

std::vector<int> pages_in(int first, int end) {
  std::vector<int> pages(end - first);
  std::iota(pages.begin(), pages.end(), first);
  return pages;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "oriel-tiers-XXXXXX";
  expect(mkdtemp(name.data()) != nullptr, "a folder can be made");
  path = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::vector<std::filesystem::path> TemporaryFolder::files() const {
  std::vector<std::filesystem::path> found{std::filesystem::directory_iterator(path), {}};
  std::ranges::sort(found);
  return found;
}

std::uint64_t TemporaryFolder::bytes() const {
  std::uint64_t total = 0;
  for (const std::filesystem::path& file : files()) total += std::filesystem::file_size(file);
  return total;
}

// Waits are long, so that a busy machine is not taken for a slow disk.
DiskRig::DiskRig(const std::filesystem::path& folder, std::size_t block_bytes)
    : TierRig(block_bytes),
      settings{.folder = folder,
               .capacity = 1 << 20,
               .identity = "a model",
               .largest_page = 3,
               .staging_bytes = 8 * block_bytes,
               .patience = std::chrono::minutes(1),
               .longest_wait = std::chrono::minutes(1),
               .warn = [this](const std::string& text) { warnings += text + "\n"; }} {}

void DiskRig::restart() {
  tier.reset();
  tier = open_disk_tier(copier, settings);
}

std::string read_file(const std::filesystem::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::filesystem::path& file, const std::string& bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

}  // namespace oriel::test
