#include "models/runner/pool_copier.h"

#include <algorithm>
#include <utility>

#include "config/error.h"

namespace oriel {
namespace {

// A step's own uploads may have to wait for the copy in progress, so none is longer than this.
constexpr std::size_t kLongestMergedCopy = 4 << 20;

// A CopyId holds the batch's number, and in its lowest bit whether the copy is to the device.
CopyId copy_id(std::uint64_t batch, bool in) { return CopyId{batch * 2 + (in ? 1 : 0)}; }

}  // namespace

PoolCopier::Lane::Lane(std::span<PoolMemory* const> pools, CopyDirection direction)
    : direction_(direction) {
  for (PoolMemory* const pool : pools) parts_.push_back({pool});
}

std::uint64_t PoolCopier::Lane::add(std::size_t pool, const ByteCopy& copy) {
  std::vector<ByteCopy>& batch = parts_[pool].batch;
  ByteCopy* const last = batch.empty() ? nullptr : &batch.back();
  if (last != nullptr && last->to + last->bytes == copy.to &&
      last->from + last->bytes == copy.from && last->bytes + copy.bytes <= kLongestMergedCopy) {
    last->bytes += copy.bytes;
  } else {
    batch.push_back(copy);
  }
  return started_ + 1;
}

void PoolCopier::Lane::start() {
  if (parts_.front().batch.empty()) return;
  for (Part& part : parts_) {
    part.pool->make_current();
    if (!part.queue) part.queue = part.pool->device_memory().make_queue(direction_);
    part.queue->start(part.batch);
    part.batch.clear();
  }
  ++started_;
}

bool PoolCopier::Lane::has_finished(std::uint64_t batch) {
  if (batch > finished_ && batch <= started_) {
    std::uint64_t least = started_;
    for (const Part& part : parts_) least = std::min(least, part.queue->finished());
    finished_ = least;
  }
  return batch <= finished_;
}

void PoolCopier::Lane::hold_devices_for(std::uint64_t batch) {
  if (batch <= std::max(held_, finished_)) return;
  for (const Part& part : parts_) part.queue->hold_device_for(batch);
  held_ = batch;
}

void PoolCopier::Lane::wait() {
  if (finished_ == started_) return;
  for (const Part& part : parts_) part.queue->wait();
  finished_ = started_;
}

PoolCopier::PoolCopier(std::vector<PoolMemory*> pools)
    : pools_(std::move(pools)),
      out_(pools_, CopyDirection::kToHost),
      in_(pools_, CopyDirection::kToDevice) {
  expect(!pools_.empty(), "there is a pool");
  for (const PoolMemory* const pool : pools_) block_bytes_ += pool->block_bytes();
}

int PoolCopier::most_blocks() const {
  const auto most = [](const PoolMemory* pool) { return pool->largest_layout().cache.blocks; };
  return most(std::ranges::min(pools_, {}, most));
}

std::shared_ptr<std::byte> PoolCopier::allocate(std::size_t bytes) {
  // CUDA refuses a copy that spans two pinned allocations. The spare byte keeps one allocation's
  // last block from being merged with the first block of the next.
  const auto memory = std::make_shared<Buffer>(pools_.front()->device_memory().pin(bytes + 1));
  return {memory, memory->data()};
}

CopyId PoolCopier::copy_out(BlockId from, std::byte* to) {
  std::uint64_t batch = 0;
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    batch = out_.add(i, {to, pools_[i]->address_of(from), pools_[i]->block_bytes()});
    to += pools_[i]->block_bytes();
  }
  if (raw(from) >= std::ssize(last_read_)) last_read_.resize(raw(from) + 1);
  last_read_[raw(from)] = batch;
  return copy_id(batch, false);
}

CopyId PoolCopier::copy_in(const std::byte* from, BlockId to) {
  std::uint64_t batch = 0;
  for (std::size_t i = 0; i < pools_.size(); ++i) {
    batch = in_.add(i, {pools_[i]->address_of(to), from, pools_[i]->block_bytes()});
    from += pools_[i]->block_bytes();
  }
  targets_.push_back(to);
  return copy_id(batch, true);
}

bool PoolCopier::finished(CopyId copy) {
  start();
  return (raw(copy) % 2 == 1 ? in_ : out_).has_finished(raw(copy) / 2);
}

template <typename Action>
void PoolCopier::keep_failure_of(Action action) noexcept {
  try {
    action();
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
  }
}

void PoolCopier::abandon(CopyId copy) noexcept {
  keep_failure_of([&] {
    start();
    in_.hold_devices_for(raw(copy) / 2);
  });
}

void PoolCopier::drain() noexcept {
  keep_failure_of([&] { start(); });
  keep_failure_of([&] { out_.wait(); });
  keep_failure_of([&] { in_.wait(); });
}

// A batch starts after the work already queued on its device. So making the device wait for the
// copies out of a block also delays the copies into it.
void PoolCopier::start() {
  // A batch that failed may have started on some pools, so it is not tried again.
  if (!failure_) {
    keep_failure_of([&] {
      out_.start();
      before_writing(targets_);
      targets_.clear();
      in_.start();
    });
  }
  if (failure_) std::rethrow_exception(failure_);
}

void PoolCopier::before_writing(std::span<const BlockId> blocks) {
  std::uint64_t last = 0;
  for (const BlockId block : blocks) {
    if (raw(block) < std::ssize(last_read_)) last = std::max(last, last_read_[raw(block)]);
  }
  out_.hold_devices_for(last);
}

void PoolCopier::move(std::span<const BlockMove> moves) {
  drain();
  if (failure_) std::rethrow_exception(failure_);
  Lane lane(pools_, CopyDirection::kWithinDevice);
  for (const auto [from, to] : moves) {
    for (std::size_t i = 0; i < pools_.size(); ++i) {
      const PoolMemory& pool = *pools_[i];
      lane.add(i, {pool.address_of(to), pool.address_of(from), pool.block_bytes()});
    }
  }
  lane.start();
  lane.wait();
}

}  // namespace oriel
