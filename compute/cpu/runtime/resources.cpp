#include "compute/cpu/runtime/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <set>
#include <sstream>
#include <vector>

#include "compute/cpu/runtime/memory.h"
#include "compute/cpu/runtime/thread_pool.h"

namespace oriel::cpu {
namespace {

std::vector<std::string> words_of(std::istream&& text) {
  std::vector<std::string> words;
  for (std::string word; text >> word;) words.push_back(word);
  return words;
}

// Empty for "max" and "-1", which is how cgroups say that there is no limit.
std::optional<std::int64_t> amount_in(const std::string& word) {
  std::int64_t value = 0;
  if (std::istringstream(word) >> value && value >= 0) return value;
  return std::nullopt;
}

std::optional<std::int64_t> amount_at(const std::string& file, std::size_t index = 0) {
  const std::vector<std::string> words = words_of(std::ifstream(file));
  return index < words.size() ? amount_in(words[index]) : std::nullopt;
}

std::optional<std::int64_t> amount_after(const std::string& file, const std::string& key) {
  const std::vector<std::string> words = words_of(std::ifstream(file));
  const auto found = std::ranges::find(words, key);
  return words.end() - found >= 2 ? amount_in(found[1]) : std::nullopt;
}

bool lists(const std::string& comma_separated, const std::string& name) {
  return ("," + comma_separated + ",").find("," + name + ",") != std::string::npos;
}

// The process's path in the v1 hierarchy that has `controller`, or with "" in the v2 hierarchy.
std::optional<std::string> cgroup_path(const std::string& root, const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (lists(controllers, controller)) return path;
  }
  return std::nullopt;
}

// The folders of the process's cgroups and their visible ancestors, in both versions.
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // id, parent, device, subtree, mount point, ..., "-", type, source, options
    const std::vector<std::string> fields = words_of(std::istringstream(line));
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool v1 = type == "cgroup" && lists(fields.back(), controller);
    if (!v1 && type != "cgroup2") continue;
    std::string path = cgroup_path(root, v1 ? controller : "").value_or("");

    // A container often has only its own subtree mounted.
    const std::string& subtree = fields[3];
    if (subtree != "/") path = path.starts_with(subtree) ? path.substr(subtree.size()) : "";
    const std::string mount = root + fields[4];
    for (; path.size() > 1 && path.front() == '/'; path.resize(path.rfind('/'))) {
      folders.push_back(mount + path);
    }
    folders.push_back(mount);
  }
  return folders;
}

int physical_cores_in_affinity_mask(const std::string& root) {
  std::vector<cpu_set_t> mask(16);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  std::set<std::string> cores;
  for (std::size_t cpu = 0; cpu < 8 * bytes; ++cpu) {
    if (!CPU_ISSET_S(cpu, bytes, mask.data())) continue;
    const std::string folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const auto siblings = words_of(std::ifstream(folder + "/topology/thread_siblings_list"));
    cores.insert(siblings.empty() ? folder : siblings.front());
  }
  return static_cast<int>(cores.size());
}

// Cached files count as usage, but the kernel drops them before it fails an allocation.
std::int64_t unreclaimable_usage(const std::string& folder) {
  const auto v2_usage = amount_at(folder + "/memory.current");
  std::int64_t usage = v2_usage.value_or(amount_at(folder + "/memory.usage_in_bytes").value_or(0));
  const std::string prefix = v2_usage ? "" : "total_";
  for (const char* list : {"active_file", "inactive_file"}) {
    usage -= amount_after(folder + "/memory.stat", prefix + list).value_or(0);
  }
  return std::max<std::int64_t>(usage, 0);
}

}  // namespace

std::optional<double> cpu_quota(const std::string& root) {
  std::optional<double> tightest;
  const auto consider = [&](std::optional<std::int64_t> quota, std::optional<std::int64_t> period) {
    if (!quota || period.value_or(0) == 0) return;
    const double cores = static_cast<double>(*quota) / static_cast<double>(*period);
    tightest = std::min(cores, tightest.value_or(cores));
  };
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    consider(amount_at(folder + "/cpu.max", 0), amount_at(folder + "/cpu.max", 1));
    consider(amount_at(folder + "/cpu.cfs_quota_us"), amount_at(folder + "/cpu.cfs_period_us"));
  }
  return tightest;
}

int usable_threads(const std::string& root) {
  const double cores = physical_cores_in_affinity_mask(root);
  const double allowed = std::min(cores, cpu_quota(root).value_or(cores));
  return std::clamp(static_cast<int>(allowed), 1, ThreadPool::kMaxThreads);
}

std::size_t available_memory(const std::string& root, std::size_t untouched) {
  const auto kibibytes = amount_after(root + "/proc/meminfo", "MemAvailable:");
  std::int64_t bytes =
      kibibytes ? *kibibytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    for (const char* file : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
      if (const auto limit = amount_at(folder + file)) {
        bytes = std::min(bytes, *limit - unreclaimable_usage(folder));
      }
    }
  }
  bytes -= static_cast<std::int64_t>(untouched);
  return std::min<std::size_t>(std::max<std::int64_t>(bytes, 0), mappable_memory());
}

}  // namespace oriel::cpu
