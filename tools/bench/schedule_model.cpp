// What a step would take with more threads than this machine has. It is a model, not a measurement.
//
//   schedule_model FOLDER THREADS [int8|int4]
//
// The work is cut up for that many threads, and each task is timed alone on one core, as the least
// of its repeats. A job then takes as long as its tasks would if they were dealt and stolen as the
// pool does it, plus a barrier. Memory is taken to keep up, so the time to read the weights is a
// second bound.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "compute/cpu/runtime/thread_pool.h"
#include "runtime/device_model.h"
#include "runtime/self_test/trial.h"

namespace oriel {
namespace {

// These two are assumed: how long a cache line takes to reach another core, and how many lines a
// core fetches at once.
constexpr double kLineSeconds = 120e-9;
constexpr int kLinesAtOnce = 8;

// A worker reads the deal, claims and reports, and the caller reads two lines of each worker. The
// workers' own attempts to steal are taken to overlap that.
double barrier_seconds(int workers) {
  return kLineSeconds * (3 + cpu::ceil_div(2 * workers, kLinesAtOnce));
}

using JobTimes = std::vector<double>;  // For each task.

double job_seconds(const JobTimes& tasks, int threads) {
  std::vector<double> free_at(threads);
  std::vector<std::size_t> next(threads);
  std::iota(next.begin(), next.end(), 0);
  for (std::size_t done = 0; done < tasks.size(); ++done) {
    const auto thread = std::ranges::min_element(free_at) - free_at.begin();
    auto seat = thread;
    while (next[seat] >= tasks.size()) seat = (seat + 1) % threads;
    free_at[thread] += tasks[next[seat]];
    next[seat] += threads;
  }
  return std::ranges::max(free_at);
}

struct StepTimes {
  std::vector<JobTimes> jobs;
  double alone = 0;

  void keep_least(const StepTimes& other) {
    if (!std::ranges::equal(jobs, other.jobs, {}, &JobTimes::size, &JobTimes::size)) {
      *this = other;
      return;
    }
    alone = std::min(alone, other.alone);
    for (std::size_t j = 0; j < jobs.size(); ++j)
      std::ranges::transform(jobs[j], other.jobs[j], jobs[j].begin(), std::ranges::min);
  }

  void print(int rows, int threads) const {
    double busy = 0;
    double tasks = 0;
    double barriers = 0;
    for (const JobTimes& job : jobs) {
      busy += std::reduce(job.begin(), job.end()) / threads;
      tasks += job_seconds(job, threads);
      barriers += barrier_seconds(std::min(static_cast<int>(job.size()), threads));
    }
    fmt::print(
        "{:4} rows: {} barriers {:.2f} ms, one thread alone {:.2f} ms, tasks {:.2f} ms "
        "({:.0f}% busy); {:.0f} tokens/s\n",
        rows, jobs.size(), 1e3 * barriers, 1e3 * alone, 1e3 * tasks, 100 * busy / tasks,
        rows / (alone + tasks + barriers));
  }
};

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void model_steps(const std::string& folder, int threads, const std::string& precision) {
  ServeOptions options{.device = DeviceChoice::kCpu, .threads = threads, .max_seq_len = 2400};
  if (!precision.empty())
    options.quantization = precision == "int8" ? WeightPrecision::kInt8 : WeightPrecision::kInt4;
  PlannedModel plan(options, folder);
  DeviceModel model(plan, /*runs_self_test=*/false);
  const self_test::Trial trial = self_test::Trial::of_timing(
      {plan.layout.cache, plan.length, model.vocab_size(), 8, plan.settings.max_prefill_length});

  StepTimes step;
  cpu::ThreadPool::rehearse = [&](int tasks, const std::function<void(int)>& run) {
    const auto job_start = std::chrono::steady_clock::now();
    JobTimes& job = step.jobs.emplace_back(tasks);
    for (int seat = 0; seat < threads; ++seat) {
      for (int task = seat; task < tasks; task += threads) {
        const auto start = std::chrono::steady_clock::now();
        run(task);
        job[task] = seconds_since(start);
      }
    }
    step.alone -= seconds_since(job_start);
  };
  std::map<int, StepTimes> least;
  for (int repeat = 0; repeat < 3; ++repeat) {
    trial.run(model.runner(), /*overlapped=*/false, [&](int rows, double seconds) {
      step.alone += seconds;
      least[rows].keep_least(step);
      step = {};
    });
  }
  cpu::ThreadPool::rehearse = {};
  for (const auto& [rows, times] : least) times.print(rows, threads);
}

}  // namespace
}  // namespace oriel

int main(int argc, char** argv) try {
  if (argc < 3) throw oriel::Error("too few arguments");
  oriel::model_steps(argv[1], std::stoi(argv[2]), argc > 3 ? argv[3] : "");
} catch (const std::exception& error) {
  std::fprintf(stderr, "schedule_model FOLDER THREADS [int8|int4]: %s\n", error.what());
  return 1;
}
