#include "compute/cpu/runtime/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <system_error>

#include "compute/cpu/runtime/numa.h"
#include "compute/cpu/runtime/prefetch.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// The gap between two jobs of a step is a few microseconds, and waking a sleeper takes tens. After
// the first limit a waiter offers its core to any thread that can use it; after the second, which
// outlasts the gap between two steps, it sleeps.
constexpr auto kSpinFor = std::chrono::microseconds(20);
constexpr auto kYieldFor = std::chrono::microseconds(1000);
// The idle chore waits for a pause this long, which is longer than those within a step.
constexpr auto kQuietBeforeChore = std::chrono::milliseconds(20);

// After work that was quicker than this, a worker tries to steal only from a few neighbours. If all
// read every seat, that would take longer than the work.
constexpr auto kShortWork = std::chrono::microseconds(50);
constexpr int kNeighbours = 8;

// Below this many elements, handing work to another core costs more than it saves.
constexpr std::int64_t kElementsPerTask = 8192;
constexpr int kTasksPerThread = 4;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Prefetches only a few lines, so that the thread notices a new job as quickly as when it spins.
void fetch_some(std::span<const std::byte>& ahead) {
  const std::size_t bytes = std::min<std::size_t>(ahead.size(), 512);
  prefetch_far(ahead.data(), bytes);
  ahead = ahead.subspan(bytes);
}

}  // namespace

template <typename Ready, typename Chore>
void ThreadPool::WaitingRoom::wait_until(const Ready& ready, std::span<const std::byte>& ahead,
                                         const Chore& chore) {
  if (ready()) return;
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < kYieldFor; waited = Clock::now() - start) {
    for (int i = 0; i < 16; ++i) {
      if (ready()) return;
      ahead.empty() ? relax() : fetch_some(ahead);
    }
    if (waited > kSpinFor) std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  asleep_ = true;
  if (!woken_.wait_for(lock, kQuietBeforeChore, ready)) {
    lock.unlock();
    while (!ready() && chore()) continue;
    lock.lock();
    woken_.wait(lock, ready);
  }
  asleep_ = false;
}

void ThreadPool::WaitingRoom::wake() {
  if (!asleep_) return;
  // A thread that has set asleep_ holds the mutex until it is really asleep.
  {
    const std::lock_guard lock(mutex_);
  }
  woken_.notify_one();
}

ThreadPool::ThreadPool(int threads) {
  if (threads < 1 || threads > kMaxThreads) {
    throw Error("the thread count is " + std::to_string(threads) + "; it must be from 1 to " +
                std::to_string(kMaxThreads));
  }
  seats_ = std::vector<Seat>(threads);
  workers_.reserve(threads - 1);
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    throw Error("cannot start " + std::to_string(threads) + " threads (" + error.what() +
                "); lower --threads");
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  for (Seat& seat : seats_) seat.room.wake();
  for (std::thread& worker : workers_) worker.join();
}

int ThreadPool::tasks_for(int rows, std::int64_t cost) const {
  const std::int64_t worthwhile = std::max<std::int64_t>(1, rows * cost / kElementsPerTask);
  return static_cast<int>(std::min<std::int64_t>({worthwhile, rows, kTasksPerThread * threads()}));
}

void ThreadPool::set_idle_chore(std::function<bool()> chore) {
  changing_chore_ = true;
  const std::lock_guard lock(chore_mutex_);
  chore_ = std::move(chore);
  changing_chore_ = false;
}

bool ThreadPool::do_chore() {
  if (changing_chore_) return false;
  const std::lock_guard lock(chore_mutex_);
  return chore_ && chore_();
}

void ThreadPool::run_job(const Job& job) {
  if (rehearse) return rehearse(job.tasks, [&](int task) { job.call(job.context, task, 0); });
  const Deal deal{all_dealt_ + 1, job.tasks};
  all_dealt_ += job.tasks;
  first_ticket_.store(0, std::memory_order_relaxed);
  job_ = job;
  dealt_.store(deal.tasks, std::memory_order_release);
  first_ticket_ = deal.first_ticket;
  for (int thread = 1; thread < std::min(threads(), deal.tasks); ++thread)
    seats_[thread].room.wake();
  run_tasks(deal, 0);
  const auto all_finished = [this] {
    std::uint64_t finished = 0;
    for (const Seat& seat : seats_) finished += seat.finished;
    return finished == all_dealt_;
  };
  seats_[0].room.wait_until(all_finished, seats_[0].ahead, [] { return false; });
}

// Claims and runs what is left of one seat's tasks.
void ThreadPool::run_seat(Deal deal, int seat, int thread) {
  const std::uint64_t end = deal.first_ticket + ceil_div(deal.tasks - seat, threads());
  std::atomic<std::uint64_t>& ticket = seats_[seat].ticket;
  int finished = 0;
  for (std::uint64_t seen = 0; (seen = ticket.load(std::memory_order_relaxed)) < end;) {
    const std::uint64_t claim = std::max(seen, deal.first_ticket);
    if (!ticket.compare_exchange_weak(seen, claim + 1, std::memory_order_relaxed)) continue;
    job_.call(job_.context, seat + static_cast<int>(claim - deal.first_ticket) * threads(), thread);
    ++finished;
  }
  if (finished == 0) return;
  seats_[thread].finished += finished;
  seats_[0].room.wake();
}

// A thread steals from its neighbours first, since their memory is nearest. The caller tries every
// seat, so an absent thread's tasks are always run. With a task each, only it steals.
void ThreadPool::run_tasks(Deal deal, int thread) {
  if (thread > 0 && deal.tasks <= threads()) return run_seat(deal, thread, thread);
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < threads(); ++i) {
    if (thread > 0 && i == kNeighbours + 1 && Clock::now() - start < kShortWork) return;
    const int offset = i % 2 == 1 ? (i + 1) / 2 : threads() - i / 2;
    const int seat = (thread + offset) % threads();
    if (seat < deal.tasks) run_seat(deal, seat, thread);
  }
}

void ThreadPool::work(int thread) {
  pthread_setname_np(pthread_self(), "oriel-compute");
  // The caller is not confined, since it has other work, and its share is small.
  if (const NumaNodes* const nodes = NumaNodes::in_use())
    nodes->confine_this_thread(thread, threads());
  Seat& seat = seats_[thread];
  for (std::uint64_t last = 0; !stopping_;) {
    seat.room.wait_until([&] { return (first_ticket_ > last && dealt_ > thread) || stopping_; },
                         seat.ahead, [&] { return thread == 1 && do_chore(); });
    const Deal deal{first_ticket_, dealt_};
    if (deal.first_ticket == 0 || deal.first_ticket != first_ticket_) continue;
    last = deal.first_ticket;
    if (thread < deal.tasks) run_tasks(deal, thread);
  }
}

}  // namespace oriel::cpu
