// The thread pool, and how the machine's limits are read from /proc and /sys.
#include <sched.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "compute/cpu/matmul/matmul_plan.h"
#include "compute/cpu/runtime/numa.h"
#include "compute/cpu/runtime/resources.h"
#include "compute/cpu/runtime/thread_pool.h"
#include "tests/compute/workers.h"
#include "tests/support/catch.h"

namespace oriel::cpu {
namespace {

// A folder that stands in for the root of the file system.
class FakeRoot {
 public:
  FakeRoot() : path_(std::filesystem::temp_directory_path() / "oriel-root-XXXXXX") {
    REQUIRE(mkdtemp(path_.data()) != nullptr);
    write("/proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  }
  ~FakeRoot() { std::filesystem::remove_all(path_); }

  [[nodiscard]] const std::string& path() const { return path_; }
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(path_ + name).parent_path());
    std::ofstream(path_ + name) << text;
  }

 private:
  std::string path_;
};

TEST_CASE("every task of every job runs once, and no two share a thread's scratch at a time") {
  const int threads = GENERATE(1, 2, 7);
  ThreadPool pool(threads);
  std::vector<std::atomic<bool>> busy(threads);
  std::atomic<int> faults = 0;
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 23);
    pool.run(job % 23, [&](int task, int thread) {
      if (busy.at(thread).exchange(true)) ++faults;
      ++runs[task];
      busy[thread] = false;
    });
    if (runs != std::vector<int>(job % 23, 1)) ++faults;
  }
  CHECK(faults == 0);
}

TEST_CASE("idle workers sleep, and all wake for the next job") {
  ThreadPool pool(4);
  for (int round = 0; round < 3; ++round) {
    REQUIRE(eventually([] { return sleeping_workers() == 3; }));
    std::atomic<int> started = 0;
    std::atomic<int> met = 0;
    pool.run(4, [&](int /*task*/, int /*thread*/) {
      ++started;
      if (eventually([&] { return started == 4; })) ++met;
    });
    REQUIRE(met == 4);
  }
}

TEST_CASE("the tasks that are dealt to a busy thread are stolen") {
  const int threads = GENERATE(2, 5);
  const int stuck = GENERATE(0, 1);
  ThreadPool pool(threads);
  std::atomic<int> done = 0;
  bool others_ended = false;
  pool.run(4 * threads, [&](int task, int /*thread*/) {
    if (task == stuck) others_ended = eventually([&] { return done == 4 * threads - 1; });
    ++done;
  });
  CHECK(others_ended);
}

TEST_CASE("an idle pool does its chore until it is finished, and a job does not wait for it") {
  ThreadPool pool(3);
  std::atomic<int> calls = 0;
  std::atomic<bool> job_ended = false;
  std::atomic<bool> overlapped = false;
  pool.set_idle_chore([&] {
    if (++calls == 1) overlapped = eventually([&] { return job_ended.load(); });
    return calls < 3;
  });
  pool.run(3, [](int /*task*/, int /*thread*/) {});
  REQUIRE(eventually([&] { return calls == 1; }));
  pool.run(9, [](int /*task*/, int /*thread*/) {});
  job_ended = true;
  CHECK(eventually([&] { return calls == 3; }));
  pool.set_idle_chore({});
  CHECK(overlapped);
}

TEST_CASE("a matmul's tasks cover each output of each row once, and its threads have even work") {
  const int threads = GENERATE(1, 2, 7, 64);
  const int rows = GENERATE(1, 8, 47, 200, 512);
  const int units = GENERATE(1, 32, 97);
  const int fewest_units = GENERATE(0, 6);
  CAPTURE(threads, rows, units, fewest_units);
  const MatmulPlan plan({rows, units, 64 * 2048, fewest_units}, threads);
  std::vector<int> visits(static_cast<std::size_t>(rows) * units);
  std::vector<int> work(threads);
  for (int task = 0; task < plan.tasks(); ++task) {
    plan.for_each_rectangle(task, [&](Range own_rows, Range own_units) {
      work[task % threads] += own_rows.size() * own_units.size();
      for (int row = own_rows.begin; row < own_rows.end; ++row) {
        for (int unit = own_units.begin; unit < own_units.end; ++unit)
          ++visits.at(row * units + unit);
      }
    });
  }
  CHECK(std::ranges::count(visits, 1) == std::ssize(visits));
  const auto [least, most] = std::ranges::minmax(work);
  CHECK(most - least <= std::min(rows, 2 * kTallBlockRows));
  if (rows >= 8 && units >= 32) CHECK(least > 0);
}

TEST_CASE("a thread count out of range is refused with the range") {
  CHECK_THROWS_WITH(ThreadPool(0), ContainsSubstring("from 1 to 1024"));
  CHECK_THROWS_WITH(ThreadPool(1025), ContainsSubstring("is 1025"));
}

TEST_CASE(
    "without cgroups, the affinity mask's physical cores and the free memory are the limits") {
  const FakeRoot root;
  cpu_set_t mask;
  REQUIRE(sched_getaffinity(0, sizeof mask, &mask) == 0);
  CHECK(!cpu_quota(root.path()));
  CHECK(usable_threads(root.path()) == CPU_COUNT(&mask));
  CHECK(available_memory(root.path()) == 8000 * 1024);

  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    root.write(folder + "/topology/thread_siblings_list", "0-1023\n");
  }
  CHECK(usable_threads(root.path()) == 1);
}

TEST_CASE("a NUMA node counts only if the process may run on it") {
  const FakeRoot root;
  CHECK(NumaNodes::find(root.path()).empty());
  const int own = sched_getcpu();
  root.write("/sys/devices/system/node/node0/cpu100000/online", "1\n");
  root.write("/sys/devices/system/node/node2/cpu" + std::to_string(own) + "/online", "1\n");
  const std::vector<NumaNode> nodes = NumaNodes::find(root.path());
  REQUIRE(nodes.size() == 1);
  CHECK(nodes[0].id == 2);
  CHECK(nodes[0].processors == std::vector{own});
}

TEST_CASE("NUMA nodes get threads in order, and in proportion to their processors") {
  const NumaNodes nodes({{1, {0, 2, 4, 6, 8, 10}}, {3, {1, 3}}});
  const auto owners = [&](int threads) {
    std::vector<int> ids(threads);
    for (int thread = 0; thread < threads; ++thread) ids[thread] = nodes.owner(thread, threads).id;
    return ids;
  };
  CHECK(owners(8) == std::vector{1, 1, 1, 1, 1, 1, 3, 3});
  CHECK(owners(4) == std::vector{1, 1, 1, 3});
  CHECK(owners(1) == std::vector{1});
}

TEST_CASE("under cgroup v2 the tightest ancestor counts, and cached files count as free") {
  const FakeRoot root;
  root.write("/proc/self/cgroup", "0::/pod/box\n");
  root.write("/proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw\n");
  root.write("/sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
  root.write("/sys/fs/cgroup/pod/box/memory.max", "max\n");
  CHECK(!cpu_quota(root.path()));

  root.write("/sys/fs/cgroup/pod/box/cpu.max", "400000 100000\n");
  root.write("/sys/fs/cgroup/pod/cpu.max", "75000 50000\n");
  root.write("/sys/fs/cgroup/pod/memory.max", "5000\n");
  root.write("/sys/fs/cgroup/pod/memory.current", "4000\n");
  root.write("/sys/fs/cgroup/pod/memory.stat", "anon 1000\ninactive_file 2000\nactive_file 1000\n");
  CHECK(cpu_quota(root.path()).value_or(0) == 1.5);
  CHECK(usable_threads(root.path()) == 1);
  CHECK(available_memory(root.path()) == 4000);
}

TEST_CASE("under cgroup v1 a container finds its limits at the mount point") {
  const FakeRoot root;
  root.write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/box/1\n3:memory:/box/1\n");
  root.write("/proc/self/mountinfo",
             "31 20 0:27 /box/1 /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
             "32 20 0:28 /box/1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  root.write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(!cpu_quota(root.path()));

  root.write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  root.write("/sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  root.write("/sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
  root.write("/sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  CHECK(cpu_quota(root.path()).value_or(0) == 0.5);
  CHECK(usable_threads(root.path()) == 1);
  CHECK(available_memory(root.path()) == 2500);
}

}  // namespace
}  // namespace oriel::cpu
