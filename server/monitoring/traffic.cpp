#include "server/monitoring/traffic.h"

#include <prometheus/histogram.h>

#include <atomic>
#include <mutex>

namespace oriel {
namespace {

// From a small model's decode on a GPU to a long prefill on a CPU, in steps of about 1.6.
std::vector<double> latency_bounds() {
  std::vector<double> bounds{0.00025, 0.0005};
  for (int micros = 100; micros <= 10'000'000; micros *= 10) {
    for (const int step : {10, 15, 25, 40, 60}) bounds.push_back(step * micros / 1e6);
  }
  return bounds;
}

}  // namespace

struct Traffic::Books {
  void observe(Latency latency, Elapsed time) {
    latencies[raw(latency)].Observe(time.count());
    if (whole) whole->books_->observe(latency, time);
  }

  void count_token() {
    generated_tokens.fetch_add(1, std::memory_order_relaxed);
    if (whole) whole->books_->count_token();
  }

  void count_request(const RequestRecord& record) {
    if (whole) whole->books_->count_request(record);
    const std::optional<GenerationRecord>& made = record.generation;
    const std::lock_guard lock(mutex);
    ++counts.responses[{record.route, record.status}];
    if (made) ++counts.finishes[made->finish];
    if (!made || !made->cache) return;
    counts.prompt_tokens += made->prompt_tokens;
    counts.cached_tokens += made->cached_tokens;
    ++counts.misses[raw(made->cache->reason)];
  }

  std::shared_ptr<Traffic> whole;
  const std::vector<double> bounds = latency_bounds();
  std::array<prometheus::Histogram, kLatencies> latencies{
      prometheus::Histogram(bounds), prometheus::Histogram(bounds), prometheus::Histogram(bounds),
      prometheus::Histogram(bounds)};
  std::atomic<std::int64_t> generated_tokens = 0;

  std::mutex mutex;
  TrafficReport counts{
      .finishes = {{"abort", 0}, {"error", 0}, {"length", 0}, {"stop", 0}, {"tool_calls", 0}}};
};

Traffic::Traffic(std::shared_ptr<Traffic> whole) : books_(std::make_unique<Books>()) {
  books_->whole = std::move(whole);
}

Traffic::~Traffic() = default;

void Traffic::count_request(const RequestRecord& record) {
  const std::optional<GenerationRecord>& made = record.generation;
  if (made && made->finish != "abort" && made->finish != "error") {
    books_->observe(Latency::kRequest, record.total);
  }
  books_->count_request(record);
}

TrafficReport Traffic::report() const {
  std::unique_lock lock(books_->mutex);
  TrafficReport report = books_->counts;
  lock.unlock();
  report.generated_tokens = books_->generated_tokens;
  for (int i = 0; i < kLatencies; ++i) {
    const prometheus::ClientMetric::Histogram collected = books_->latencies[i].Collect().histogram;
    Distribution& distribution = report.latencies[i];
    distribution = {.bounds = books_->bounds, .sum = collected.sample_sum};
    for (const prometheus::ClientMetric::Bucket& bucket : collected.bucket) {
      const auto so_far = static_cast<std::int64_t>(bucket.cumulative_count);
      distribution.counts.push_back(so_far - std::exchange(distribution.count, so_far));
    }
  }
  return report;
}

void GenerationTimer::note_start() {
  if (queued_) return;
  const std::lock_guard lock(mutex_);
  traffic_->books_->observe(Latency::kQueue, queued_.emplace(Clock::now() - submitted_));
}

void GenerationTimer::count_token(int choice) {
  const Clock::time_point now = Clock::now();
  Traffic::Books& books = *traffic_->books_;
  books.count_token();
  if (const auto previous = std::exchange(previous_tokens_[choice], now)) {
    books.observe(Latency::kBetweenTokens, now - *previous);
  } else if (!first_token_) {
    const std::lock_guard lock(mutex_);
    books.observe(Latency::kFirstToken, first_token_.emplace(now - began_));
  }
}

void GenerationTimer::describe(GenerationRecord& record) const {
  const std::lock_guard lock(mutex_);
  record.queued = queued_;
  record.first_token = first_token_;
}

}  // namespace oriel
