// Sampling, against the rule of compute/sample_row.h followed literally: sort, cut, add noise.
#include <algorithm>
#include <map>
#include <numeric>

#include "compute/noise.h"
#include "tests/kernels/trial.h"

namespace oriel::checks {
namespace {

using Logits = std::span<const float>;

std::vector<int> best_first(Logits logits) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return logits[a] > logits[b]; });
  return order;
}

Token reference_choice(Logits given, const SampleRow& row) {
  Numbers logits(given.begin(), given.end());
  const auto repeat = [](float x, float penalty) { return x > 0 ? x / penalty : x * penalty; };
  const Penalties& penalties = row.penalties;
  std::map<Token, int> generated;
  for (Position p = 0; p < std::ssize(penalties.tokens); ++p) {
    generated[penalties.tokens[p]] += p >= penalties.prompt_length ? 1 : 0;
  }
  for (const auto& [token, times] : generated) {
    float& logit = logits[raw(token)];
    logit = repeat(logit, penalties.repetition);
    if (times > 0) logit -= penalties.presence + penalties.frequency * times;
  }
  for (const LogitAdjustment& change : row.adjustments) {
    logits[raw(change.token)] = repeat(logits[raw(change.token)], change.repetition) + change.add;
  }
  for (std::size_t t = 0; !row.allowed.empty() && t < logits.size(); ++t) {
    if (t / 32 >= row.allowed.size() || (row.allowed[t / 32] >> t % 32 & 1) == 0) {
      logits[t] = -INFINITY;
    }
  }
  std::vector<int> kept = best_first(logits);
  const double best = logits[kept[0]];
  if (!std::isfinite(best)) return kNoToken;
  if (row.temperature == 0) return Token{kept[0]};

  const auto score = [&](int token) { return (logits[token] - best) / row.temperature; };
  const auto cut_after = [&](int last) {
    std::erase_if(kept, [&](int token) { return logits[token] < logits[last]; });
  };
  std::erase_if(kept, [&](int token) { return std::exp(score(token)) < row.min_p; });
  if (row.top_k > 0 && row.top_k < std::ssize(kept)) cut_after(kept[row.top_k - 1]);
  if (row.top_p < 1) {
    double missing = 0;
    for (const int token : kept) missing += row.top_p * std::exp(score(token));
    std::size_t last = 0;
    while ((missing -= std::exp(score(kept[last]))) > 0) ++last;
    cut_after(kept[last]);
  }
  const std::uint64_t key = noise_key(row.seed, row.choice, row.position);
  const auto noisy = [&](int token) { return score(token) + gumbel_noise(key, token); };
  return Token{*std::ranges::max_element(kept, {}, noisy)};
}

void compare_row(Trial& trial, Logits logits, const SampleRow& row, const ScoredToken& result,
                 const std::string& what) {
  const bool broken = std::ranges::any_of(logits, [](float x) { return !(x < INFINITY); });
  const Token token = broken                  ? kNoToken
                      : row.given != kNoToken ? row.given
                                              : reference_choice(logits, row);
  const auto number = [](Token t) { return static_cast<float>(raw(t)); };
  trial.compare(Numbers{number(result.token)}, Numbers{number(token)}, {}, what + "'s token");
  if (token == kNoToken || row.top_logprobs < 0) return;

  const std::vector<int> order = best_first(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - logits[order[0]]);
  const auto logprob = [&](int i) -> float {
    return logits[i] - std::log(total) - logits[order[0]];
  };
  Numbers expected = {logprob(raw(token))};
  for (int i = 0; i < std::min<int>(row.top_logprobs, std::ssize(order)); ++i) {
    expected.insert(expected.end(), {static_cast<float>(order[i]), logprob(order[i])});
  }
  Numbers reported = {result.logprob};
  for (const TokenLogprob& top : result.top()) {
    reported.insert(reported.end(), {number(top.token), top.logprob});
  }
  trial.compare(reported, expected, {1e-5, 1e-6}, what + "'s logprobs");
}

std::vector<ScoredToken> compare_rows(Trial& trial, const Numbers& logits,
                                      const std::vector<SampleRow>& rows, int padding) {
  const int count = static_cast<int>(rows.size());
  const int vocabulary = static_cast<int>(logits.size()) / count;
  std::vector<ScoredToken> results(count);
  trial.device().sampling().sample(trial.tensor(DType::kF32, count, vocabulary, logits, padding),
                                   rows, results);
  trial.device().queue()->end_step();
  trial.device().queue()->collect_step();
  for (int i = 0; i < count; ++i) {
    compare_row(trial, Logits(logits).subspan(std::size_t{1} * i * vocabulary, vocabulary), rows[i],
                results[i], "row " + std::to_string(i));
  }
  return results;
}

// The settings' periods share no factor, so that enough rows meet most of their combinations.
void check_settings(Trial& trial, int vocabulary, int count) {
  constexpr float kTemperatures[] = {1, 0.7F, 0, 3, 1e-3F};
  constexpr float kTopPs[] = {1, 0.9F, 0.3F, 1, 0.05F, 0.6F, 1e-6F};
  constexpr int kTopKs[] = {0, 3, 40, 0, 1, 2, 0, 300, 1 << 30, 0, 7};
  Numbers logits;
  std::vector<SampleRow> rows;
  std::vector<std::vector<LogitAdjustment>> adjustments(count);
  std::vector<std::vector<std::uint32_t>> masks(count);
  for (int i = 0; i < count; ++i) {
    // Rounding to bf16 makes ties, at the top and at every cut.
    const Numbers row = random_numbers(i, vocabulary, i % 2 == 0 ? DType::kF32 : DType::kBF16, 2);
    logits.insert(logits.end(), row.begin(), row.end());
    for (int token = i % 2; i % 3 == 1 && token < vocabulary; token += 1 + i % 4) {
      const float add = token % 5 == 4 ? -INFINITY : static_cast<float>(token % 3) - 1;
      adjustments[i].push_back({Token{token}, token % 4 == 0 ? 1 : 1.3F, add});
    }
    // A mask may be shorter or longer than the vocabulary, and may leave whole slices empty.
    if (i % 19 % 3 == 2) masks[i].resize(1 + (vocabulary / 32 + 2) * (i % 4) / 3);
    for (std::size_t word = masks[i].size() / 2 * (i % 2); word < masks[i].size(); ++word) {
      masks[i][word] = static_cast<std::uint32_t>(mix_bits(word * count + i));
    }
    rows.push_back({.given = i % 17 == 16 ? Token{i % vocabulary} : kNoToken,
                    .top_logprobs = i % 4 == 3 ? -1 : (i + 20) % 21,
                    .temperature = kTemperatures[i % std::size(kTemperatures)],
                    .top_p = kTopPs[i % std::size(kTopPs)],
                    .top_k = kTopKs[i % std::size(kTopKs)],
                    .min_p = i % 13 % 4 == 3 ? 0.2F : 0,
                    .adjustments = adjustments[i],
                    .allowed = masks[i],
                    .seed = 0x123456789abcdefULL * i,
                    .choice = static_cast<std::uint32_t>(i % 3),
                    .position = 100 + i});
  }
  trial.device().sampling().reserve(count, count, vocabulary);
  compare_rows(trial, logits, rows, vocabulary % 2 == 0 ? 0 : 2);
}

// The logits never change, so only the penalties keep a sequence from repeating itself. There are
// more sequences than tallies, and now and then a new one takes an old one's name.
void check_penalties(Trial& trial, int vocabulary, int steps) {
  constexpr int kRows = 3;
  const Numbers row = random_numbers(7, vocabulary, DType::kF32, 2);
  const std::vector<int> order = best_first(row);
  Numbers logits;
  for (int i = 0; i < kRows; ++i) logits.insert(logits.end(), row.begin(), row.end());
  const LogitAdjustment bias[] = {{Token{order[1]}, 1, 2}, {Token{order[4]}, 1, -INFINITY}};
  std::vector<Token> sequences[kRows + 2];
  trial.device().sampling().reserve(kRows, kRows, vocabulary);
  for (int step = 0; step < steps; ++step) {
    std::vector<SampleRow> rows;
    const auto index = [&](int i) { return (step / 4 + i) % std::ssize(sequences); };
    for (int i = 0; i < kRows; ++i) {
      const auto s = static_cast<int>(index(i));
      std::vector<Token>& tokens = sequences[s];
      if (tokens.empty() || step % 11 == 10) {
        tokens = {Token{order[0]}, Token{order[2 + step % 2]}, Token{order[0]}};
      }
      rows.push_back({.top_logprobs = 1,
                      .temperature = s == 3 ? 0.3F : 0,
                      .top_k = 5,
                      .adjustments = std::span(bias).first(s % 3),
                      .penalties = {&tokens, tokens, 3, s % 2 == 0 ? 1.5F : 1, s == 2 ? 0 : 0.3F,
                                    s == 4 ? -0.1F : 0.4F},
                      .position = step});
    }
    const std::vector<ScoredToken> results = compare_rows(trial, logits, rows, 0);
    for (int i = 0; i < kRows; ++i) sequences[index(i)].push_back(results[i].token);
  }
}

void check_extremes(Trial& trial) {
  Numbers logits;
  std::vector<SampleRow> rows;
  const auto add = [&](const Numbers& row, SampleRow settings) {
    for (settings.seed = 0; settings.seed < 6; ++settings.seed) {
      logits.insert(logits.end(), row.begin(), row.end());
      rows.push_back(settings);
    }
  };
  std::vector<LogitAdjustment> bans(4, {Token{}, 1, -INFINITY});
  for (int token = 0; token < 4; ++token) bans[token].token = Token{token};
  add({1, NAN, 2, 3}, {.temperature = 1});
  add({1, -NAN, 2, 3}, {.given = Token{0}, .top_logprobs = 1});
  add({1, INFINITY, 2, 3}, {});
  add({1, 2, 3, 4}, {.temperature = 1, .adjustments = bans});
  add({1, 2, 3, 0},
      {.top_logprobs = 2, .temperature = 1, .top_k = 3, .adjustments = std::span(bans).first(3)});
  add({-1, -0.0F, 0, -1}, {.top_logprobs = 20});
  add({5, 5, 5, 5}, {.temperature = 1, .top_p = 0.1F, .top_k = 1});
  add({-INFINITY, 1, 1.5F, -INFINITY}, {.top_logprobs = 4, .temperature = 1e30F, .top_p = 0.9F});
  add({1e30F, -1e30F, 0, 1}, {.temperature = 1e-30F, .top_p = 0.5F, .top_k = 2});
  add({1, 3, 3, 2}, {.temperature = 1, .min_p = 1});
  const std::uint32_t nothing[] = {0xfffffff0};
  add({1, 3, 3, 2}, {.top_logprobs = 1, .temperature = 1, .top_p = 0.5F, .allowed = nothing});
  const auto count = static_cast<int>(rows.size());
  trial.device().sampling().reserve(count, count, 4);
  compare_rows(trial, logits, rows, 0);
}

}  // namespace

void add_sampling_checks(std::vector<Check>& checks, bool large) {
  const auto add = [&](int vocabulary, int rows) {
    checks.push_back({"sampling from " + std::to_string(vocabulary) + " tokens",
                      [=](Trial& trial) { check_settings(trial, vocabulary, rows); }});
  };
  add(13, 200);
  add(1500, 100);
  add(9001, 24);
  if (large) add(50257, 64);
  if (large) add(262144, 24);
  checks.push_back({"sampling with penalties", [](Trial& t) { check_penalties(t, 50, 60); }});
  checks.push_back({"sampling with penalties over several slices",
                    [=](Trial& t) { check_penalties(t, large ? 201088 : 4999, 14); }});
  checks.push_back({"sampling with NaN, ties and bans", check_extremes});
}

}  // namespace oriel::checks
