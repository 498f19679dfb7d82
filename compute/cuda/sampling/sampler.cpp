#include "compute/cuda/sampling/sampler.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "compute/cuda/runtime/gpu.h"
#include "compute/cuda/runtime/status.h"
#include "compute/cuda/sampling/step_kernels.h"
#include "compute/noise.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

std::size_t mask_words(int vocabulary) { return (vocabulary + 31) / 32; }

// Returns the bytes that a row uploads beside its task, if it adjusts and counts this many tokens.
std::size_t row_bytes(int vocabulary, std::size_t adjusted, std::size_t counted) {
  constexpr std::size_t kPadding = 3 * alignof(SampleTask);
  return mask_words(vocabulary) * sizeof(std::uint32_t) + adjusted * sizeof(LogitAdjustment) +
         counted * sizeof(CountChange) + kPadding;
}

// An upload has room for a mask in every row, and for two rows that adjust and count every token.
// Most rows adjust few tokens or none, and count one.
std::size_t upload_bytes(int rows, int vocabulary) {
  return rows * (sizeof(SampleTask) + row_bytes(vocabulary, 0, 1)) +
         2 * row_bytes(vocabulary, vocabulary, vocabulary);
}

}  // namespace

Sampler::Sampler(Stream& stream, int max_results, int max_rows, int vocabulary)
    : stream_(stream),
      max_rows_(max_rows),
      vocabulary_(vocabulary),
      counters_(max_rows, vocabulary),
      gpu_staged_(allocate_on_gpu(upload_bytes(max_rows, vocabulary))),
      scratch_(allocate_on_gpu(sample_scratch_bytes(max_rows, vocabulary))),
      gpu_results_(allocate_on_gpu(sizeof(ScoredToken) * max_results)) {
  tasks_.reserve(max_rows);
  staged_.reserve(gpu_staged_.bytes());
  for (Step& step : steps_) step.pinned = allocate_pinned(gpu_results_.bytes());
  stream_.fill(scratch_.data(), scratch_.bytes(), std::byte{0});
  // Unused top logprobs are downloaded too, so they must be initialised.
  stream_.fill(gpu_results_.data(), gpu_results_.bytes(), std::byte{0});
}

void Sampler::take_awaited(DeviceSpan<std::int32_t> tokens) {
  take_tokens(stream_, gpu_results_.as<ScoredToken>().data, tokens);
}

void Sampler::sample(Tensor logits, std::span<const SampleRow> rows, std::span<ScoredToken> out) {
  expect(ended_ - collected_ < steps_.size(), "at most two steps are under way");
  Step& step = steps_[ended_ % steps_.size()];
  const DeviceSpan<ScoredToken> results = gpu_results_.as<ScoredToken>();
  expect(logits.type == DType::kF32 && logits.cols <= vocabulary_ && logits.rows <= max_rows_ &&
             step.results + rows.size() <= results.size && std::ssize(rows) == logits.rows &&
             out.size() == rows.size(),
         "logits fit what was reserved");
  for (int done = 0; done < logits.rows;) {
    done += start(logits.slice_rows(done, logits.rows - done), rows.subspan(done),
                  results.data + step.results + done);
  }
  step.outs.push_back(out);
  step.results += out.size();
}

void Sampler::end_step() {
  expect(ended_ - collected_ < steps_.size(), "at most two steps are under way");
  Step& step = steps_[ended_++ % steps_.size()];
  if (step.results > 0) {
    check(
        cudaMemcpyAsync(step.pinned.data(), gpu_results_.data(), step.results * sizeof(ScoredToken),
                        cudaMemcpyDeviceToHost, stream_.handle()),
        "download a step's tokens");
  }
  step.downloaded.record(stream_.handle());
}

void Sampler::collect_step() {
  expect(collected_ < ended_, "a step ends before it is collected");
  Step& step = steps_[collected_++ % steps_.size()];
  step.downloaded.wait("finish a step");
  const ScoredToken* next = step.pinned.as<const ScoredToken>().data;
  for (const std::span<ScoredToken> out : step.outs) {
    std::copy_n(next, out.size(), out.begin());
    next += out.size();
  }
  step.outs.clear();
  step.results = 0;
}

// Appends values to the upload, and returns where they will be on the GPU.
template <typename T>
DeviceSpan<const T> Sampler::stage(std::span<const T> values) {
  const std::size_t offset = (staged_.size() + alignof(T) - 1) / alignof(T) * alignof(T);
  const std::span<const std::byte> bytes = std::as_bytes(values);
  expect(offset + bytes.size() <= gpu_staged_.bytes(), "the rows fit their upload");
  staged_.resize(offset);
  staged_.insert(staged_.end(), bytes.begin(), bytes.end());
  return {reinterpret_cast<const T*>(gpu_staged_.data() + offset), values.size()};
}

SampleTask Sampler::task_for(const SampleRow& row, int vocabulary) {
  const auto in_vocabulary = [&](Token token) {
    return raw(token) >= 0 && raw(token) < vocabulary;
  };
  const bool given = row.given != kNoToken;
  expect(!given || in_vocabulary(row.given), "a scored token is in the vocabulary");
  expect(std::ssize(row.adjustments) <= vocabulary &&
             std::ranges::all_of(row.adjustments, in_vocabulary, &LogitAdjustment::token),
         "adjusted tokens are in the vocabulary");
  SampleTask task{};
  task.given = row.given;
  task.top_logprobs =
      std::clamp(row.top_logprobs, given ? 0 : -1, std::min(kMaxTopLogprobs, vocabulary));
  if (given) return task;

  task.temperature = row.temperature;
  task.top_p = row.top_p;
  task.top_k = row.top_k < vocabulary ? std::max(row.top_k, 0) : 0;
  task.lowest_score = row.min_p > 0 ? std::min(std::log(row.min_p), 0.0F) : -FLT_MAX;
  task.noise_key = noise_key(row.seed, row.choice, row.position);
  task.adjustments = stage(row.adjustments);
  task.allowed = stage(row.allowed.first(std::min(row.allowed.size(), mask_words(vocabulary))));
  if (row.penalties.sequence == nullptr) return task;

  const TokenCounts::Update update = counters_.update(row.penalties);
  task.counter = update.counter;
  task.changes = stage(update.changes);
  task.clears_counts = update.clears ? 1 : 0;
  task.repetition = row.penalties.repetition;
  task.presence = row.penalties.presence;
  task.frequency = row.penalties.frequency;
  return task;
}

int Sampler::start(Tensor logits, std::span<const SampleRow> rows, ScoredToken* results) {
  tasks_.clear();
  staged_.clear();
  const std::size_t room = gpu_staged_.bytes() - rows.size() * sizeof(SampleTask);
  for (const SampleRow& row : rows) {
    const std::size_t counted = std::min<std::size_t>(row.penalties.tokens.size(), logits.cols);
    const std::size_t most = row_bytes(logits.cols, row.adjustments.size(), counted);
    if (!tasks_.empty() && staged_.size() + most > room) break;
    tasks_.push_back(task_for(row, logits.cols));
  }
  const int count = static_cast<int>(tasks_.size());
  const SampleTask* const tasks = stage<SampleTask>(tasks_).data;
  stream_.upload(staged_, gpu_staged_.data());
  sample_rows(stream_,
              {logits.slice_rows(0, count), tasks_, tasks, scratch_.data(), max_rows_, results});
  return count;
}

}  // namespace oriel::cuda
