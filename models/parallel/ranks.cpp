#include "models/parallel/ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "config/error.h"

namespace oriel {
namespace {

constexpr std::chrono::milliseconds kLinkCheckPeriod{100};
// NCCL uses different algorithms for small and large all-reduces, so both sizes are tried.
constexpr std::array kTrialCols{64, 1 << 15};

// Each rank marks its own row in a matrix of zeros, so after the all-reduce every row must be
// marked. NCCL allocates its buffers at the first sum, so free memory is measured after this.
void try_a_sum(const Backend& backend, const Buffer& values, int rank, int ranks, int cols) {
  constexpr std::byte kMark{0x3c};
  Device& device = *backend.device;
  const std::size_t row_bytes = cols * size_of(device.activation_type());
  std::vector<std::byte> sums(ranks * row_bytes);
  device.ops().fill(values.data(), values.bytes(), std::byte{0});
  device.ops().fill(values.data() + rank * row_bytes, row_bytes, kMark);
  backend.collectives->sum({values.data(), device.activation_type(), ranks, cols, cols});
  device.ops().download(values.data(), sums);
  if (std::ranges::count(sums, kMark) == std::ssize(sums)) return;
  throw Error("a trial sum across the GPUs came out wrong; try NCCL_P2P_DISABLE=1");
}

}  // namespace

Ranks::Ranks(std::vector<Backend> backends) : backends_(std::move(backends)) {
  if (size() == 1) return;
  try {
    for (int rank = 0; rank < size(); ++rank) threads_.emplace_back(&Ranks::serve, this, rank);
    // Freeing may wait for every device. So the buffers live outside `run`, and after a failure are
    // freed only once the collectives have been aborted.
    const PerRank<Buffer> values(*this, [&](int rank) {
      Device& device = *backends_[rank].device;
      return std::make_unique<Buffer>(
          device.memory().allocate(size_of(device.activation_type()) * size() * kTrialCols.back()));
    });
    for (const int cols : kTrialCols) {
      run([&](int rank) { try_a_sum(backends_[rank], values[rank], rank, size(), cols); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

Ranks::~Ranks() { stop(); }

void Ranks::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

const Backend& Ranks::select(int rank) const {
  backends_[rank].device->make_current();
  return backends_[rank];
}

void Ranks::run(const std::function<void(int)>& work) {
  if (size() == 1) return work(0);
  std::unique_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  work_ = &work;
  working_ = size();
  ++rounds_;
  posted_.notify_all();
  // A broken link leaves every rank waiting with no error, so this thread polls the links.
  while (!finished_.wait_for(lock, kLinkCheckPeriod, [this] { return working_ == 0; })) {
    lock.unlock();
    for (int rank = 0; rank < size(); ++rank) {
      attempt(rank, [&] { backends_[rank].collectives->check_link(); });
    }
    lock.lock();
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Ranks::serve(int rank) {
  backends_[rank].device->make_current();
  std::unique_lock lock(mutex_);
  for (std::uint64_t done = 0;; ++done) {
    posted_.wait(lock, [&] { return rounds_ > done || stopping_; });
    if (stopping_) return;
    lock.unlock();
    attempt(rank, [&] { (*work_)(rank); });
    lock.lock();
    if (--working_ == 0) finished_.notify_one();
  }
}

// Only the first failure is kept, since the later ones are caused by the abort that it triggers.
void Ranks::attempt(int rank, const std::function<void()>& action) {
  std::exception_ptr failure;
  try {
    return action();
  } catch (const Error& error) {
    failure = std::make_exception_ptr(Error(fmt::format("GPU {}: {}", rank, error.what())));
  } catch (...) {
    failure = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  failure_ = failure;
  for (const Backend& backend : backends_) backend.collectives->abort();
}

std::uint64_t Ranks::free_memory() const {
  std::uint64_t least = UINT64_MAX;
  for (int rank = 0; rank < size(); ++rank) {
    least = std::min<std::uint64_t>(least, select(rank).device->memory().free_bytes());
  }
  return least;
}

std::string Ranks::description() const {
  std::string one = backends_.front().device->traits().description;
  if (size() == 1) return one;
  return fmt::format("{} x {}, tensor parallel; the sizes below are each GPU's", size(), one);
}

}  // namespace oriel
