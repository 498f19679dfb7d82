#include "kvcache/cache_shares.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

namespace oriel {
namespace {

// Retention counts only while it covers at most this part of an equal share.
constexpr int kRetainedPart = 3;

constexpr int kMostEvictionsForOneChoice = 64;

std::int64_t total(const std::array<std::int64_t, 2>& recent) { return recent[0] + recent[1]; }

}  // namespace

std::int64_t CacheShares::Claim::kept(std::int64_t growth) const {
  return std::clamp<std::int64_t>(room - growth, 0, cached);
}

CacheShares::Account& CacheShares::account_of(int tenant) {
  const auto [place, is_new] =
      accounts_.try_emplace(tenant, tenant, pool_->shape(), pool_->blocks_held_by(tenant));
  if (is_new) place->second.order.set_time(time_);
  return place->second;
}

void CacheShares::note_use(int tenant, std::int64_t blocks, std::int64_t reused) {
  Account& account = account_of(tenant);
  account.used[0] += blocks;
  account.reused[0] += reused;
}

void CacheShares::set_time(Seconds time) {
  if (time == time_) return;
  const auto periods = std::min<std::int64_t>(2, time / kPeriod - time_ / kPeriod);
  time_ = time;
  for (int i = 0; i < periods; ++i) {
    period_starts_ = {pool_->clock(), period_starts_[0]};
    for (auto& [tenant, account] : accounts_) {
      account.used = {0, account.used[0]};
      account.reused = {0, account.reused[0]};
    }
  }
  for (auto& [tenant, account] : accounts_) account.order.set_time(time);
}

// A tenant with a running request could use any amount. All idle tenants
// together count as one, so that the others' claims leave room for the best of what they have.
CacheShares::Share CacheShares::share(const Demand& demand) const {
  std::int64_t left = pool_->shape().blocks;
  std::vector<std::int64_t> demands{0};
  for (const auto& [tenant, account] : accounts_) {
    const TenantBlocks& held = *account.holdings;
    if (held.used > 0 || (tenant == demand.tenant && demand.blocks > 0)) {
      demands.push_back(left);
    } else if (total(account.used) > 0) {
      demands.push_back(std::min(held.live, total(account.used)));
    } else {
      demands.front() += held.live;
    }
  }
  std::ranges::sort(demands);
  auto sharers = std::ssize(demands);
  for (auto next = demands.begin(); sharers > 1 && *next * sharers <= left; --sharers) {
    left -= *next++;
  }
  return {.fair = left / sharers,
          .equal = pool_->shape().blocks / std::max<std::int64_t>(1, std::ssize(demands) - 1)};
}

CacheShares::Claim CacheShares::claim_of(const Account& account, const Share& share) {
  const TenantBlocks& held = *account.holdings;
  const std::int64_t reused = total(account.reused);
  // A first turn cannot be told from a one-off prompt, so it is claimed on trust. That ends once
  // the tenant has sent so much that is new that it would have evicted it from its own share.
  const std::int64_t on_trust =
      total(account.used) - reused <= 2 * share.equal ? share.equal / 2 : 0;
  // Prefixes that are being reused need room to grow.
  const auto proven = static_cast<std::int64_t>(2 * account.order.proven_part() * held.live);
  return {.tenant = account.tenant,
          .cached = std::min({held.live - held.used, total(account.used), on_trust + reused}),
          .room = share.fair - held.used,
          .reused = std::min({proven, reused, share.fair / 2})};
}

std::vector<CacheShares::Claim> CacheShares::claims() const {
  const Share each = share({});
  std::vector<Claim> claims;
  claims.reserve(accounts_.size());
  for (const auto& [tenant, account] : accounts_) claims.push_back(claim_of(account, each));
  return claims;
}

bool CacheShares::exceeds_claim(const Account& account, const Demand& demand) const {
  const std::int64_t growth = account.tenant == demand.tenant ? demand.blocks : 0;
  return account.holdings->live - account.holdings->used > claim_of(account, share_).kept(growth);
}

EvictionOrder::Moment CacheShares::moment() const {
  return {.now = pool_->clock(),
          .recent_after = period_starts_[1],
          .most_retained = share_.equal / kRetainedPart};
}

EvictionOrder::Victim CacheShares::next_victim(const Demand& demand) {
  if (accounts_.size() == 1) {
    share_ = {pool_->shape().blocks, pool_->shape().blocks};
    return accounts_.begin()->second.order.next(moment());
  }
  if (loser_ && --evictions_left_ > 0 && exceeds_claim(*loser_, demand)) {
    const EvictionOrder::Victim victim = loser_->order.next(moment());
    if (!std::holds_alternative<std::monostate>(victim)) return victim;
  }
  choose_loser(demand);
  return loser_ ? loser_->order.next(moment()) : std::monostate();
}

// If every tenant is within its claim, the one that holds the most loses.
void CacheShares::choose_loser(const Demand& demand) {
  using Rank = std::tuple<bool, std::int64_t, EvictionOrder::Worth>;
  share_ = share(demand);
  loser_ = nullptr;
  evictions_left_ = std::min(kMostEvictionsForOneChoice, tenants() / 4);
  std::optional<Rank> lowest;
  for (auto& [tenant, account] : accounts_) {
    const EvictionOrder::Victim victim = account.order.next(moment());
    if (std::holds_alternative<std::monostate>(victim)) continue;
    const bool claimed = !exceeds_claim(account, demand);
    const Rank rank(claimed, claimed ? -account.holdings->live : 0,
                    account.order.worth_of(victim, moment()));
    if (lowest && *lowest <= rank) continue;
    lowest = rank;
    loser_ = &account;
  }
}

}  // namespace oriel
