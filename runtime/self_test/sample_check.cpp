#include "runtime/self_test/sample_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "compute/noise.h"

namespace oriel::self_test {
namespace {

std::map<Token, LogitAdjustment> adjustments_of(const SampleRow& row) {
  std::map<Token, LogitAdjustment> all;
  for (const LogitAdjustment& adjustment : row.adjustments) all[adjustment.token] = adjustment;
  const Penalties& penalties = row.penalties;
  std::map<Token, int> generated;
  for (Position p = 0; p < std::ssize(penalties.tokens); ++p) {
    const Token token = penalties.tokens[p];
    all[token].repetition = penalties.repetition;
    if (p >= penalties.prompt_length) ++generated[token];
  }
  for (const auto& [token, count] : generated) {
    all[token].add -= penalties.presence + penalties.frequency * static_cast<float>(count);
  }
  return all;
}

// Whether min_p, top_k and top_p keep a token with this score, where the best token scores 0. Every
// near tie goes the token's way if `slack` is positive, and against it if it is negative.
bool is_kept(std::span<const float> scores, const SampleRow& row, double score, double slack) {
  double edge = row.min_p > 0 ? std::log(row.min_p) : -INFINITY;
  if (row.top_k > 0 && row.top_k < std::ssize(scores)) {
    std::vector<float> best(row.top_k);
    std::ranges::partial_sort_copy(scores, best, std::greater());
    edge = std::max<double>(edge, best.back());
  }
  if (score + slack < edge) return false;
  if (row.top_p >= 1) return true;
  double total = 0;
  double ahead = 0;
  for (const float other : scores) {
    if (other + slack < edge) continue;
    const double mass = std::exp(other);
    total += mass;
    if (other > score + slack) ahead += mass;
  }
  const double summing = std::copysign(static_cast<double>(scores.size()) * kFloatStep, slack);
  return ahead < row.top_p * total * (1 + 2 * slack + summing);
}

}  // namespace

SampleCheck::SampleCheck(std::vector<float> logits, const SampleRow& row, int index)
    : logits_(std::move(logits)), adjusted_(logits_), row_(row), index_(index) {
  for (const auto& [token, adjustment] : adjustments_of(row)) {
    float& logit = adjusted_[raw(token)];
    logit = logit > 0 ? logit / adjustment.repetition : logit * adjustment.repetition;
    logit += adjustment.add;
  }
  for (std::size_t token = 0; token < adjusted_.size() && !row.allowed.empty(); ++token) {
    if (token / 32 >= row.allowed.size() || (row.allowed[token / 32] >> token % 32 & 1) == 0) {
      adjusted_[token] = -INFINITY;
    }
  }
}

void SampleCheck::run(Inspector& inspector, const ScoredToken& result) const {
  // The head's own check has already judged logits that are not finite.
  if (!std::ranges::all_of(logits_, [](float logit) { return std::isfinite(logit); })) {
    return inspector.skip();
  }
  const int token = raw(result.token);
  const bool is_given = row_.given != kNoToken;
  inspector.require(
      is_given ? result.token == row_.given : token >= 0 && token < std::ssize(logits_),
      [&] { return fmt::format("row {} got token {}, which it cannot have", index_, token); });
  if (!is_given) check_choice(inspector, token);
  if (is_given || row_.top_logprobs >= 0) check_logprobs(inspector, result);
}

void SampleCheck::check_logprobs(Inspector& inspector, const ScoredToken& result) const {
  const float largest = std::ranges::max(logits_);
  double total = 0;
  for (const float logit : logits_) total += std::exp(logit - largest);
  const Bounded minus_log_total{-std::log(total), static_cast<double>(logits_.size()) * kFloatStep +
                                                      kFunctionError * (1 + std::log(total))};
  const auto compare = [&](int token, float logprob) {
    const Bounded shifted{logits_[token] - largest, 2 * kFloatStep * std::abs(largest)};
    inspector.compare(logprob, stored(shifted + minus_log_total, DType::kF32), index_, token);
  };
  compare(raw(result.token), result.logprob);

  std::vector<int> order(logits_.size());
  std::iota(order.begin(), order.end(), 0);
  const int count = std::clamp<int>(row_.top_logprobs, 0, static_cast<int>(order.size()));
  std::ranges::partial_sort(order, order.begin() + count, {},
                            [&](int token) { return std::pair(-logits_[token], token); });
  for (int rank = 0; rank < count; ++rank) {
    const TokenLogprob top = result.top_storage.at(rank);
    inspector.require(result.top_count == count && raw(top.token) == order[rank], [&] {
      return fmt::format("row {} has token {} at place {} of its top logprobs, instead of token {}",
                         index_, raw(top.token), rank + 1, order[rank]);
    });
    compare(order[rank], top.logprob);
  }
}

void SampleCheck::check_choice(Inspector& inspector, int token) const {
  constexpr double kLargestNoise = 23;
  const bool greedy = row_.temperature == 0;
  const float temperature = greedy ? 1 : row_.temperature;
  const float best = std::ranges::max(adjusted_);
  std::vector<float> scores;
  scores.reserve(adjusted_.size());
  for (const float logit : adjusted_) scores.push_back((logit - best) / temperature);
  const double slack = kFunctionError * (std::abs(best) / temperature + kLargestNoise);

  // The rival is the best-scoring token that beats this one with noise. If the filters surely keep
  // any such token, they keep the rival.
  const std::uint64_t key = noise_key(row_.seed, row_.choice, row_.position);
  const auto with_noise = [&](int t) { return scores[t] + (greedy ? 0 : gumbel_noise(key, t)); };
  const double to_beat = with_noise(token) + slack;
  int rival = -1;
  for (int t = 0; t < std::ssize(scores); ++t) {
    if (scores[t] + kLargestNoise < to_beat || (rival >= 0 && scores[t] <= scores[rival])) continue;
    if (with_noise(t) > to_beat) rival = t;
  }
  inspector.require(
      std::isfinite(scores[token]) && is_kept(scores, row_, scores[token], slack), [&] {
        return fmt::format("row {} got token {}, which its mask or its filters rule out", index_,
                           token);
      });
  inspector.require(rival < 0 || (!greedy && !is_kept(scores, row_, scores[rival], -slack)), [&] {
    return fmt::format("row {} got token {}, but token {} beats it", index_, token, rival);
  });
}

}  // namespace oriel::self_test
