// How much of the machine this process may use, inside whatever cgroups (v1 or v2) hold it.
// `root` is where /proc and /sys are found.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace oriel::cpu {

// The tightest CPU quota of the process's cgroup and its ancestors, in cores.
std::optional<double> cpu_quota(const std::string& root = "");

// Threads that can run at once without being throttled: at least 1, and at most one for each
// physical core in the affinity mask, since two on one core share its FMA units.
int usable_threads(const std::string& root = "");

// Bytes that can be mapped and made resident without swapping or meeting a limit, once `untouched`
// bytes that are mapped already have become resident too.
std::size_t available_memory(const std::string& root = "", std::size_t untouched = 0);

}  // namespace oriel::cpu
