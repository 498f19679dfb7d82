#include "compute/cuda/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "compute/cuda/card.h"
#include "compute/noise.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

// Room for this many rows that adjust every token. Most rows adjust a few hundred, or none.
constexpr std::size_t kFullyAdjustedRows = 2;

SampleTask task_for(const SampleRow& row, int vocabulary, int first_adjustment) {
  const auto in_vocabulary = [&](Token token) {
    return raw(token) >= 0 && raw(token) < vocabulary;
  };
  const bool given = row.given != kNoToken;
  expect(!given || in_vocabulary(row.given), "a scored token is in the vocabulary");
  expect(std::ssize(row.adjustments) <= vocabulary &&
             std::ranges::all_of(row.adjustments, in_vocabulary, &LogitAdjustment::token),
         "adjusted tokens are in the vocabulary");
  return {
      .given = row.given,
      .top_logprobs =
          std::clamp(row.top_logprobs, given ? 0 : -1, std::min(kMaxTopLogprobs, vocabulary)),
      .temperature = row.temperature,
      .top_p = row.top_p,
      .top_k = row.top_k,
      .lowest_score = row.min_p > 0 ? std::min(std::log(row.min_p), 0.0F) : -FLT_MAX,
      .first_adjustment = first_adjustment,
      .adjustments = static_cast<int>(row.adjustments.size()),
      .noise_key = noise_key(row.seed, row.choice, row.position),
  };
}

}  // namespace

Sampler::Sampler(Stream& stream, int max_rows, int vocabulary)
    : stream_(stream),
      vocabulary_(vocabulary),
      card_tasks_(allocate_on_card(sizeof(SampleTask) * max_rows)),
      card_adjustments_(
          allocate_on_card(sizeof(LogitAdjustment) * kFullyAdjustedRows * vocabulary)),
      card_results_(allocate_on_card(sizeof(ScoredToken) * max_rows)) {
  tasks_.reserve(max_rows);
  adjustments_.reserve(kFullyAdjustedRows * vocabulary);
}

void Sampler::sample(Tensor logits, std::span<const SampleRow> rows, std::span<ScoredToken> out) {
  const DeviceSpan<ScoredToken> results = card_results_.as<ScoredToken>();
  expect(logits.type == DType::kF32 && logits.cols <= vocabulary_ && rows.size() <= results.size &&
             std::ssize(rows) == logits.rows && out.size() == rows.size(),
         "logits fit what was reserved");
  for (int done = 0; done < logits.rows;) {
    done +=
        start(logits.slice_rows(done, logits.rows - done), rows.subspan(done), results.data + done);
  }
  stream_.download(results.data, std::as_writable_bytes(out));
}

int Sampler::start(Tensor logits, std::span<const SampleRow> rows, ScoredToken* results) {
  const DeviceSpan<LogitAdjustment> room = card_adjustments_.as<LogitAdjustment>();
  tasks_.clear();
  adjustments_.clear();
  for (const SampleRow& row : rows) {
    if (!tasks_.empty() && adjustments_.size() + row.adjustments.size() > room.size) break;
    tasks_.push_back(task_for(row, logits.cols, static_cast<int>(adjustments_.size())));
    adjustments_.insert(adjustments_.end(), row.adjustments.begin(), row.adjustments.end());
  }
  const int count = static_cast<int>(tasks_.size());
  stream_.upload(std::as_bytes(std::span(tasks_)), card_tasks_.data());
  stream_.upload(std::as_bytes(std::span(adjustments_)), room.data);
  sample_rows(stream_, logits.slice_rows(0, count), card_tasks_.as<SampleTask>().data, room.data,
              results);
  return count;
}

}  // namespace oriel::cuda
