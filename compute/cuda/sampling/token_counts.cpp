#include "compute/cuda/sampling/token_counts.h"

#include <algorithm>

#include "compute/cuda/runtime/gpu.h"
#include "config/error.h"

namespace oriel::cuda {

TokenCounts::TokenCounts(int count, int vocabulary)
    : words_((vocabulary + std::size_t{3}) / 4 * 4),
      gpu_words_(allocate_on_gpu(count * words_ * sizeof(std::uint32_t))),
      counters_(count),
      change_of_token_(vocabulary, -1) {
  changes_.reserve(vocabulary);
}

int TokenCounts::counter_for(const void* sequence) {
  if (const auto found = by_sequence_.find(sequence); found != by_sequence_.end()) {
    return found->second;
  }
  const auto oldest = std::ranges::min_element(counters_, {}, &Counter::last_use);
  by_sequence_.erase(oldest->sequence);
  *oldest = {sequence};
  return by_sequence_[sequence] = static_cast<int>(oldest - counters_.begin());
}

TokenCounts::Update TokenCounts::update(const Penalties& penalties) {
  const int index = counter_for(penalties.sequence);
  Counter& counter = counters_[index];
  const auto length = static_cast<Position>(penalties.tokens.size());
  // A new sequence may reuse the address of one that has ended, so its first sample clears.
  const bool clears = counter.counted == 0 || length <= penalties.prompt_length;
  if (clears) counter.counted = penalties.repetition != 1 ? 0 : penalties.prompt_length;
  expect(counter.counted <= length, "a penalised sequence only grows");

  changes_.clear();
  for (Position p = counter.counted; p < length; ++p) {
    const Token token = penalties.tokens[p];
    if (token == kNoToken) continue;  // This was an awaited token whose sampling failed.
    expect(static_cast<std::size_t>(raw(token)) < change_of_token_.size(),
           "a penalised token is in the vocabulary");
    int& change = change_of_token_[raw(token)];
    if (change < 0) {
      change = static_cast<int>(changes_.size());
      changes_.push_back({token, 0});
    }
    std::uint32_t& add = changes_[change].add;
    add = p < penalties.prompt_length ? kInPrompt : add + kGenerated;
  }
  for (const CountChange& change : changes_) change_of_token_[raw(change.token)] = -1;
  counter.counted = length;
  counter.last_use = ++clock_;
  return {gpu_words_.as<std::uint32_t>().data + index * words_, clears, changes_};
}

}  // namespace oriel::cuda
