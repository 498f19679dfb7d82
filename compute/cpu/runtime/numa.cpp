#include "compute/cpu/runtime/numa.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <optional>

#include "compute/cpu/runtime/memory.h"

namespace oriel::cpu {
namespace {

constexpr int kMostNodes = 64;

void set_policy(std::span<std::byte> memory, int policy, std::uint64_t nodes) {
  syscall(SYS_mbind, memory.data(), memory.size(), policy, &nodes, kMostNodes + 1, 0);
}

}  // namespace

std::vector<NumaNode> NumaNodes::find(const std::string& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {};
  std::vector<NumaNode> nodes;
  for (int id = 0; id < kMostNodes; ++id) {
    const std::string folder = root + "/sys/devices/system/node/node" + std::to_string(id);
    if (access(folder.c_str(), F_OK) != 0) continue;
    NumaNode node{id};
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed) &&
          access((folder + "/cpu" + std::to_string(cpu)).c_str(), F_OK) == 0)
        node.processors.push_back(cpu);
    }
    if (!node.processors.empty()) nodes.push_back(std::move(node));
  }
  return nodes;
}

const NumaNodes* NumaNodes::in_use() {
  static const std::optional<NumaNodes> kNodes = []() -> std::optional<NumaNodes> {
    std::vector<NumaNode> nodes = find();
    int policy = MPOL_DEFAULT;
    if (nodes.size() < 2 || syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 ||
        policy != MPOL_DEFAULT)
      return std::nullopt;
    return NumaNodes(std::move(nodes));
  }();
  return kNodes ? &*kNodes : nullptr;
}

NumaNodes::NumaNodes(std::vector<NumaNode> nodes) : nodes_(std::move(nodes)) {
  for (const NumaNode& node : nodes_) processors_ += node.processors.size();
}

const NumaNode& NumaNodes::owner(std::size_t index, std::size_t count) const {
  std::size_t processor = (2 * index + 1) * processors_ / (2 * count);
  auto node = nodes_.begin();
  for (; processor >= node->processors.size(); ++node) processor -= node->processors.size();
  return *node;
}

void NumaNodes::confine_this_thread(int thread, int threads) const {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int processor : owner(thread, threads).processors) CPU_SET(processor, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

void NumaNodes::interleave(std::span<std::byte> memory) const {
  std::uint64_t all = 0;
  for (const NumaNode& node : nodes_) all |= std::uint64_t{1} << node.id;
  set_policy(memory, MPOL_INTERLEAVE, all);
}

void NumaNodes::divide(std::span<std::byte> memory) const {
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(memory.data()) % kHugePage;
  if (memory.size() < skipped + nodes_.size() * kHugePage) return;
  const auto owner_at = [&](std::size_t first) {
    return owner(first + kHugePage / 2, memory.size()).id;
  };
  const std::size_t end = memory.size() - (memory.size() - skipped) % kHugePage;
  for (std::size_t first = skipped, next = first; first < end; first = next) {
    while (next < end && owner_at(next) == owner_at(first)) next += kHugePage;
    // A full node lets its part spill to the others.
    set_policy(memory.subspan(first, next - first), MPOL_PREFERRED,
               std::uint64_t{1} << owner_at(first));
  }
}

}  // namespace oriel::cpu
