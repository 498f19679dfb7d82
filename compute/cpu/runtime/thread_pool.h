// Runs the tasks of one job on a fixed set of threads, the caller's among them.
//
// Tasks are dealt to the threads in turn. A thread claims its own first and then steals the
// others', so a job never waits for a thread that the system has not scheduled. No counter is
// shared by all: a thread that steals nothing writes only to its own cache lines.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace oriel::cpu {

struct Range {
  int begin = 0;
  int end = 0;

  [[nodiscard]] int size() const { return end - begin; }
};

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }

// Part number `part` of [0, count), cut into `parts` parts whose sizes differ by at most one.
constexpr Range even_part(int count, int parts, int part) {
  return {static_cast<int>(std::int64_t{count} * part / parts),
          static_cast<int>(std::int64_t{count} * (part + 1) / parts)};
}

// Calls body(part) for the fewest even parts of the range that each have at most `most`.
template <typename Body>
void for_each_even_part(Range all, int most, const Body& body) {
  const int parts = ceil_div(all.size(), most);
  for (int i = 0; i < parts; ++i) {
    const Range part = even_part(all.size(), parts, i);
    body(Range{all.begin + part.begin, all.begin + part.end});
  }
}

class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  [[nodiscard]] int threads() const { return static_cast<int>(seats_.size()); }

  // Calls body(task, thread) for each task in [0, tasks), and returns when all are done. Thread t
  // has the first claim on tasks t, t + threads() and so on, which start in that order. `thread` is
  // below threads(), for indexing scratch memory. `body` must not throw. One job runs at a time.
  template <typename Body>
  void run(int tasks, const Body& body) {
    if (tasks <= 1 || workers_.empty()) {
      for (int task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    run_job({tasks, &body, [](const void* context, int task, int thread) noexcept {
               (*static_cast<const Body*>(context))(task, thread);
             }});
  }

  // Calls body(row) for each row. A row costs `cost` elements, and a cheap job uses fewer threads.
  template <typename Body>
  void for_each_row(int rows, std::int64_t cost, const Body& body) {
    const int tasks = tasks_for(rows, cost);
    run(tasks, [&](int task, int /*thread*/) {
      const Range part = even_part(rows, tasks, task);
      for (int row = part.begin; row < part.end; ++row) body(row);
    });
  }

  // While the pool has no jobs, one worker calls `chore` until it returns false, and again after
  // the next job. Each call should be short. The chore that this replaces is not running on return.
  void set_idle_chore(std::function<bool()> chore);

  // For tools/bench/schedule_model.cpp. If set, it runs each job's tasks itself.
  static inline std::function<void(int tasks, const std::function<void(int task)>& run)> rehearse;

  // A task on `thread` calls this to make that thread prefetch `bytes` whenever it waits.
  void read_ahead(int thread, std::span<const std::byte> bytes) { seats_[thread].ahead = bytes; }

 private:
  // Where one thread waits for a condition on atomics: spinning at first, then asleep.
  class WaitingRoom {
   public:
    template <typename Ready, typename Chore>
    void wait_until(const Ready& ready, std::span<const std::byte>& ahead, const Chore& chore);
    // Call this after making the condition true. It costs one load if the thread is awake.
    void wake();

   private:
    std::atomic<bool> asleep_ = false;
    std::mutex mutex_;
    std::condition_variable woken_;
  };

  struct Seat {
    // This minus the job's first ticket counts the seat's claimed tasks. A lower value means none.
    alignas(64) std::atomic<std::uint64_t> ticket = 0;
    alignas(64) std::atomic<std::uint64_t> finished = 0;  // Tasks that this thread has ever run.
    alignas(64) std::span<const std::byte> ahead;
    alignas(64) WaitingRoom room;
  };

  // Each job's tickets are above all earlier ones, so a late thread can claim nothing of an old
  // job.
  struct Deal {
    std::uint64_t first_ticket = 0;
    int tasks = 0;
  };

  struct Job {
    int tasks = 0;
    const void* context = nullptr;
    void (*call)(const void* context, int task, int thread) noexcept = nullptr;
  };

  [[nodiscard]] int tasks_for(int rows, std::int64_t cost) const;
  void run_job(const Job& job);
  void run_seat(Deal deal, int seat, int thread);
  void run_tasks(Deal deal, int thread);
  [[nodiscard]] bool do_chore();
  void work(int thread);
  void stop();

  // The first ticket is 0 while a deal is being written. A thread reads job_ only while it holds a
  // claim, which keeps the job from ending.
  alignas(64) std::atomic<std::uint64_t> first_ticket_ = 0;
  std::atomic<int> dealt_ = 0;
  std::atomic<bool> stopping_ = false;
  Job job_;
  alignas(64) std::uint64_t all_dealt_ = 0;
  std::atomic<bool> changing_chore_ = false;  // The worker then leaves the mutex alone.
  std::mutex chore_mutex_;
  std::function<bool()> chore_;
  alignas(64) std::vector<Seat> seats_;
  std::vector<std::thread> workers_;
};

}  // namespace oriel::cpu
