// The CPU sampler against the rule in compute/sample_row.h, followed to the letter with a sort.
#include <algorithm>
#include <limits>
#include <numeric>

#include "compute/cpu/cpu_device.h"
#include "compute/noise.h"
#include "tests/compute/host_rows.h"
#include "tests/support/catch.h"

namespace oriel::cpu {
namespace {

constexpr float kBan = -std::numeric_limits<float>::infinity();

// Applies each of `rows` to the same logits, in one batch.
std::vector<ScoredToken> sample_all(Isa isa, std::vector<float> logits,
                                    const std::vector<SampleRow>& rows) {
  const auto device = make_device(isa, std::make_shared<ThreadPool>(2));
  const auto count = static_cast<int>(rows.size());
  const auto vocabulary = static_cast<int>(logits.size());
  device->sampling().reserve(count, count, vocabulary);
  std::vector<float> batch;
  for (int i = 0; i < count; ++i) batch.insert(batch.end(), logits.begin(), logits.end());
  std::vector<ScoredToken> out(count);
  device->sampling().sample({batch.data(), DType::kF32, count, vocabulary, vocabulary}, rows, out);
  return out;
}

std::vector<int> best_first(const std::vector<float>& logits) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return logits[a] > logits[b]; });
  return order;
}

// Each token's probability after the temperature and the filters.
std::vector<double> distribution(const std::vector<float>& logits, const SampleRow& row) {
  const std::vector<int> order = best_first(logits);
  std::vector<double> weights;
  for (const int token : order) {
    const double weight = std::exp((double{logits[token]} - logits[order[0]]) / row.temperature);
    if (weight >= row.min_p) weights.push_back(weight);
  }
  const auto keep_with_ties = [&](std::size_t count) {
    while (count < weights.size() && weights[count] == weights[count - 1]) ++count;
    weights.resize(std::min(count, weights.size()));
  };
  const auto total = [&] { return std::accumulate(weights.begin(), weights.end(), 0.0); };
  if (row.top_k > 0) keep_with_ties(row.top_k);
  if (row.top_p < 1) {
    std::size_t count = 1;
    for (double left = row.top_p * total() - weights[0]; left > 0; ++count) left -= weights[count];
    keep_with_ties(count);
  }
  std::vector<double> probabilities(logits.size());
  const double kept = total();
  for (std::size_t i = 0; i < weights.size(); ++i) probabilities[order[i]] = weights[i] / kept;
  return probabilities;
}

// Multiples of 1/8, so that many tie.
std::vector<float> tied_logits(int vocabulary, std::mt19937& random) {
  std::vector<float> logits(vocabulary);
  for (float& logit : logits) logit = static_cast<float>(random() % 64) / 8 - 3;
  return logits;
}

const std::vector<SampleRow> kFilters{
    {.temperature = 1},
    {.temperature = 0.3F},
    {.temperature = 2, .top_k = 5},
    {.temperature = 1, .top_k = 1},
    {.temperature = 1, .top_k = 1 << 30},
    {.temperature = 1, .top_p = 0.6F},
    {.temperature = 1, .top_p = 1e-9F},
    {.temperature = 1, .min_p = 0.3F},
    {.temperature = 1, .min_p = 1},
    {.temperature = 1.5F, .top_p = 0.77F, .top_k = 400, .min_p = 0.05F}};

std::vector<SampleRow> at_positions(SampleRow row, int count) {
  std::vector<SampleRow> rows;
  row.seed = 0x9000'0000'0000'0007;
  row.choice = 2;
  for (row.position = 0; row.position < count; ++row.position) rows.push_back(row);
  return rows;
}

TEST_CASE("the kept token with the largest noisy logit is chosen") {
  const int vocabulary = GENERATE(1, 5, 64, 2051);
  std::mt19937 random(vocabulary);
  const std::vector<float> logits = tied_logits(vocabulary, random);
  for (const SampleRow& filter : kFilters) {
    CAPTURE(vocabulary, filter.temperature, filter.top_k, filter.top_p, filter.min_p);
    const std::vector<double> probabilities = distribution(logits, filter);
    const std::vector<SampleRow> rows = at_positions(filter, 40);
    std::vector<int> expected;
    for (const SampleRow& row : rows) {
      const std::uint64_t key = noise_key(row.seed, row.choice, row.position);
      std::vector<double> noisy(vocabulary);
      for (int t = 0; t < vocabulary; ++t)
        noisy[t] = std::log(probabilities[t]) + gumbel_noise(key, t);
      expected.push_back(std::max_element(noisy.begin(), noisy.end()) - noisy.begin());
    }
    for (const Isa isa : available_isas()) {
      std::vector<int> chosen;
      for (const ScoredToken& out : sample_all(isa, logits, rows)) chosen.push_back(raw(out.token));
      CHECK(chosen == expected);
    }
  }
}

TEST_CASE("tokens are drawn as often as their filtered probabilities say") {
  constexpr int kDraws = 10000;
  std::mt19937 random(7);
  const std::vector<float> logits = tied_logits(37, random);
  for (const SampleRow& filter : kFilters) {
    const std::vector<double> probabilities = distribution(logits, filter);
    std::vector<int> counts(logits.size());
    for (const auto& out : sample_all(default_isa(), logits, at_positions(filter, kDraws))) {
      ++counts.at(raw(out.token));
    }
    for (std::size_t token = 0; token < logits.size(); ++token) {
      const double mean = kDraws * probabilities[token];
      CAPTURE(filter.temperature, filter.top_k, filter.top_p, filter.min_p, token, mean);
      CHECK(std::abs(counts[token] - mean) <= (mean > 0 ? 4.5 * std::sqrt(mean) + 1 : 0));
    }
  }
}

TEST_CASE("logprobs are the model's own, with ties going to the lowest id") {
  const int vocabulary = GENERATE(3, 50021);
  std::mt19937 random(8);
  std::vector<float> logits = tied_logits(vocabulary, random);
  logits[1] = 15;
  const std::vector<int> order = best_first(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  const auto logprob = [&](int token) {
    return Approx(logits[token] - std::log(total)).margin(2e-6).epsilon(1e-7);
  };
  const LogitAdjustment ban{.token = Token{1}, .add = kBan};
  const std::vector<SampleRow> rows{{.top_logprobs = 20, .adjustments = {&ban, 1}},
                                    {.given = Token{2}, .top_logprobs = 0, .temperature = 5}};
  for (const Isa isa : available_isas()) {
    const std::vector<ScoredToken> out = sample_all(isa, logits, rows);
    CHECK(raw(out[0].token) == order[1]);
    CHECK(out[0].logprob == logprob(order[1]));
    REQUIRE(out[0].top_count == std::min(20, vocabulary));
    for (int i = 0; i < out[0].top_count; ++i) {
      CHECK(raw(out[0].top()[i].token) == order[i]);
      CHECK(out[0].top()[i].logprob == logprob(order[i]));
    }
    CHECK(out[1].token == Token{2});
    CHECK(out[1].logprob == logprob(2));
    CHECK(out[1].top_count == 0);
  }
}

TEST_CASE("a mask acts as a ban on each token that it leaves out or does not reach") {
  const int vocabulary = GENERATE(5, 64, 2051);
  const int words = GENERATE(1, 40, 70);
  std::mt19937 random(vocabulary + words);
  const std::vector<float> logits = tied_logits(vocabulary, random);
  std::vector<std::uint32_t> mask(words);
  for (std::uint32_t& word : mask) word = (random() | 2) & ~1U;
  std::vector<float> banned = logits;
  for (int token = 0; token < vocabulary; ++token) {
    if (token / 32 >= words || (mask[token / 32] >> token % 32 & 1) == 0) banned[token] = kBan;
  }
  const std::vector<LogitAdjustment> bias{{Token{0}, 1, 100}, {Token{1}, 1, 2}};
  const std::vector<std::uint32_t> nothing(words);
  for (const Isa isa : available_isas()) {
    CAPTURE(display_name(isa), vocabulary, words);
    std::vector<SampleRow> rows = kFilters;
    rows.push_back({});
    rows.push_back({.temperature = 1, .adjustments = bias});
    const std::vector<ScoredToken> expected = sample_all(isa, banned, rows);
    for (SampleRow& row : rows) row.allowed = mask;
    const std::vector<ScoredToken> chosen = sample_all(isa, logits, rows);
    CHECK(std::ranges::equal(chosen, expected, {}, &ScoredToken::token, &ScoredToken::token));
    CHECK(sample_all(isa, logits, {{.allowed = nothing}})[0].token == kNoToken);
  }
}

TEST_CASE("penalties, bans and extreme values leave a valid choice or none") {
  for (const Isa isa : available_isas()) {
    const auto choose = [&](std::vector<float> logits, float temperature,
                            const std::vector<LogitAdjustment>& adjustments = {}) {
      const SampleRow row{.temperature = temperature, .top_p = 0.9F, .adjustments = adjustments};
      return raw(sample_all(isa, std::move(logits), {row})[0].token);
    };
    CAPTURE(display_name(isa));
    CHECK(choose({1, 3, 3}, 0) == 1);
    CHECK(choose({2, 3}, 0, {{Token{1}, 2, 0}}) == 0);
    CHECK(choose({-3, -2}, 0, {{Token{1}, 2, 0}}) == 0);
    CHECK(choose({2, 3}, 0, {{Token{1}, 2, 0.75F}}) == 1);
    CHECK(choose({1, 1.001F, 0}, 1e-44F) == 1);
    CHECK(choose({-3e38F, 3e38F, kBan}, 1) == 1);
    CHECK(choose({kBan, 0, kBan}, 1e38F) == 1);
    CHECK(choose({5, 1}, 1, {{Token{0}, 1e-44F, kBan}}) == 1);
    CHECK(choose({5, 1}, 1, {{Token{0}, 1e-44F, 0}}) == 0);
    for (const float temperature : {0.0F, 1.0F}) {
      CHECK(choose({1, std::nanf(""), 2}, temperature) == raw(kNoToken));
      CHECK(choose({1, -kBan}, temperature) == raw(kNoToken));
      CHECK(choose({kBan, kBan}, temperature) == raw(kNoToken));
      CHECK(choose({1}, temperature, {{Token{0}, 1, kBan}}) == raw(kNoToken));
    }
  }
}

}  // namespace
}  // namespace oriel::cpu
