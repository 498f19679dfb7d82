#include "tests/emulator/access_counter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>
#include <vector>

#include "tests/emulator/memory.h"
#include "tests/emulator/runtime.h"
#include "tests/emulator/simt.h"

namespace oriel::emulator {
namespace {

constexpr unsigned kBanks = 32;
constexpr unsigned kBankBytes = 4;
constexpr std::size_t kWidestAccess = 16;
constexpr std::size_t kSectorsInRun = 1024;

struct WarpRequest {
  std::array<std::uintptr_t, kLanes> addresses{};  // 0 for a lane that takes no part.
  const void* allocation = nullptr;                // Null for shared memory.
  unsigned bytes = 0;
  Direction direction = Direction::kRead;
};

// One place in the code, as reached through one chain of calls.
struct AccessSite {
  const void* code = nullptr;
  std::array<std::size_t, kLanes> passes{};
  std::vector<WarpRequest> requests;
};

struct WarpProgress {
  bool has_multiplied = false;
  std::int64_t conflicts = 0;  // Since its last mma.
};

struct AllocationTraffic {
  std::int64_t distinct_bytes = 0;
  std::int64_t block_bytes = 0;
};

struct Tally {
  AccessCounts counts;
  std::array<std::vector<std::uint64_t>, kMostThreads> call_chains;  // A hash for each open call.
  std::unordered_map<std::uint64_t, AccessSite> sites;
  std::vector<AccessSite*> reached;  // Since the last meeting.
  std::array<WarpProgress, kMostThreads / kLanes> warps;

  // For each direction and sector, the last of this launch's blocks to touch it, counting from 1.
  std::unordered_map<std::uintptr_t, std::array<std::uint32_t, kSectorsInRun>> last_blocks[2];
  std::uint32_t block = 1;
  std::unordered_map<const void*, AllocationTraffic> traffic;
};

Tally tally;

std::uint64_t chained(const void* code) {
  const std::vector<std::uint64_t>& chain = tally.call_chains[current_thread()];
  const std::uint64_t outer = chain.empty() ? 0 : chain.back();
  return (std::rotl(outer, 23) ^ reinterpret_cast<std::uintptr_t>(code)) * 0x9e3779b97f4a7c15;
}

// `variant` tells apart the pieces of one wide copy, and the two ends of a cp.async.
WarpRequest& next_request(const void* code, std::uint64_t variant) {
  AccessSite& site = tally.sites[chained(code) + variant];
  if (site.requests.empty()) tally.reached.push_back(&site);
  site.code = code;
  const std::size_t pass = site.passes[current_lane()]++;
  if (pass == site.requests.size()) site.requests.emplace_back();
  return site.requests[pass];
}

// Shared memory serves 128 bytes a pass, so wide accesses go by halves or quarters of a warp.
// Lanes that name the same word share its pass.
int bank_conflicts(const WarpRequest& request) {
  const unsigned words = std::max(request.bytes / kBankBytes, 1U);
  int conflicts = 0;
  for (unsigned first = 0; first < kLanes; first += kLanes / words) {
    const auto* const lanes = request.addresses.data() + first;
    std::array<int, kBanks> passes{};
    for (unsigned lane = 0; lane < kLanes / words; ++lane) {
      const std::uintptr_t word = lanes[lane] / kBankBytes;
      const auto same = [&](std::uintptr_t other) { return other / kBankBytes == word; };
      if (word == 0 || std::any_of(lanes, lanes + lane, same)) continue;
      for (unsigned i = 0; i < words; ++i) ++passes[(word + i) % kBanks];
    }
    conflicts += std::max(std::ranges::max(passes) - 1, 0);
  }
  return conflicts;
}

void count_sectors(WarpRequest& request, const void* code) {
  std::ranges::sort(request.addresses);
  AllocationTraffic& traffic = tally.traffic[request.allocation];
  auto& last_blocks = tally.last_blocks[static_cast<int>(request.direction)];
  std::int64_t used = 0;
  std::int64_t fetched = 0;
  std::uintptr_t end = 0;  // Of what the lanes so far have covered.
  for (const std::uintptr_t address : request.addresses) {
    if (address == 0) continue;
    const std::uintptr_t new_end = address + request.bytes;
    used += static_cast<std::int64_t>(new_end - std::max(address, end));
    for (auto sector = std::max(address, end + kSectorBytes - 1) / kSectorBytes;
         sector * kSectorBytes < new_end; ++sector) {
      std::uint32_t& last = last_blocks[sector / kSectorsInRun][sector % kSectorsInRun];
      fetched += kSectorBytes;
      traffic.distinct_bytes += last == 0 ? kSectorBytes : 0;
      traffic.block_bytes += last != tally.block ? kSectorBytes : 0;
      last = tally.block;
    }
    end = new_end;
  }
  tally.counts.used_bytes += used;
  tally.counts.fetched_bytes += fetched;
  if (fetched > used) tally.counts.unused_bytes_at[code] += fetched - used;
}

WarpProgress& running_warp() { return tally.warps[current_thread() / kLanes]; }

}  // namespace

AccessCounts count_accesses(const std::function<void()>& work) {
  finish_all_streams();
  tally.counts = {};
  struct Counting {
    Counting() { is_counting = true; }
    ~Counting() { is_counting = false; }
  } const counting;
  work();
  finish_all_streams();
  return tally.counts;
}

void note_access(const void* address, std::size_t bytes, Direction direction, const void* code) {
  const std::span<std::byte> shared = block_shared_memory();
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  const bool is_shared = start - reinterpret_cast<std::uintptr_t>(shared.data()) < shared.size();
  const void* const allocation = is_shared ? nullptr : gpu_allocation_of(address);
  if (!is_shared && allocation == nullptr) return;
  // A whole struct moves in the widest pieces that divide it.
  const std::size_t piece = std::size_t{1} << std::countr_zero(bytes | kWidestAccess);
  for (std::size_t done = 0; done < bytes; done += piece) {
    WarpRequest& request = next_request(code, 2 * done + (is_shared ? 1 : 0));
    request.addresses[current_lane()] = start + done;
    request.allocation = allocation;
    request.bytes = piece;
    request.direction = direction;
  }
}

void note_absent_access(const void* code) { next_request(code, 0); }

void note_call(const void* caller) {
  tally.call_chains[current_thread()].push_back(chained(caller));
}

void note_return() { tally.call_chains[current_thread()].pop_back(); }

void note_tensor_instruction() {
  WarpProgress& warp = running_warp();
  AccessCounts& counts = tally.counts;
  ++counts.launches.back().tensor_instructions;
  (warp.has_multiplied ? counts.main_loop_conflicts : counts.other_conflicts) += warp.conflicts;
  warp = {true, 0};
}

void note_launch(const CountedLaunch& launch) { tally.counts.launches.push_back(launch); }

void note_meeting() {
  for (AccessSite* const site : tally.reached) {
    for (WarpRequest& request : site->requests) {
      if (request.allocation != nullptr) {
        count_sectors(request, site->code);
      } else if (const int conflicts = bank_conflicts(request); conflicts > 0) {
        running_warp().conflicts += conflicts;
        tally.counts.conflicts_at[site->code] += conflicts;
      }
    }
    site->requests.clear();
    site->passes = {};
  }
  tally.reached.clear();
}

void note_block_end() {
  AccessCounts& counts = tally.counts;
  for (WarpProgress& warp : tally.warps) {
    (warp.has_multiplied ? counts.other_conflicts : counts.main_loop_conflicts) += warp.conflicts;
    warp = {};
  }
  ++tally.block;
}

void note_launch_end() {
  for (const auto& [allocation, traffic] : tally.traffic) {
    tally.counts.distinct_bytes += traffic.distinct_bytes;
    tally.counts.global_bytes +=
        traffic.distinct_bytes <= kCachedBytes ? traffic.distinct_bytes : traffic.block_bytes;
  }
  tally.traffic.clear();
  for (auto& last_blocks : tally.last_blocks) last_blocks.clear();
  tally.block = 1;
}

}  // namespace oriel::emulator
