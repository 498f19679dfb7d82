#include "text/grammar/compile_turns.h"

#include <algorithm>
#include <utility>

namespace oriel::grammar {

CompileTurns::Turn::Turn(CompileTurns& turns, int tenant) : turns_(turns), tenant_(tenant) {
  std::unique_lock lock(turns_.mutex_);
  wait(lock);
}

CompileTurns::Turn::~Turn() {
  const std::lock_guard lock(turns_.mutex_);
  ++turns_.free_;
  turns_.grant();
}

void CompileTurns::Turn::renew() {
  std::unique_lock lock(turns_.mutex_);
  ++turns_.free_;
  wait(lock);
}

void CompileTurns::Turn::wait(std::unique_lock<std::mutex>& lock) {
  granted_ = false;
  due_ = turns_.granted_ + had_++ * (1 + std::ssize(turns_.waiting_));
  turns_.last_granted_.try_emplace(tenant_);
  turns_.waiting_.push_back(this);
  turns_.grant();
  wake_.wait(lock, [this] { return granted_; });
}

void CompileTurns::grant() {
  if (free_ == 0 || waiting_.empty()) return;
  const auto next = std::ranges::min_element(waiting_, {}, [this](const Turn* turn) {
    return std::pair(last_granted_[turn->tenant_], turn->due_);
  });
  Turn& turn = **next;
  waiting_.erase(next);
  --free_;
  last_granted_[turn.tenant_] = ++granted_;
  turn.granted_ = true;
  turn.wake_.notify_one();
}

std::size_t CompileTurns::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

}  // namespace oriel::grammar
