// Keeps each thread near the weights that it reads, on a machine with several NUMA nodes.
//
// The nodes divide a pool's threads, and each dense matrix, in the same order and proportions. A
// thread's share of a matmul then lies on its own node. Nothing is done if the process may run on
// only one node, or if the user has set a memory policy, as with numactl.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace oriel::cpu {

struct NumaNode {
  int id = 0;
  std::vector<int> processors;
};

class NumaNodes {
 public:
  // Those of the first 64 nodes that have a processor in the affinity mask. `root` holds /sys.
  static std::vector<NumaNode> find(const std::string& root = "");
  // This process's nodes, or null if nothing is to be done.
  static const NumaNodes* in_use();

  explicit NumaNodes(std::vector<NumaNode> nodes);

  // Returns the node that has item `index` of `count`, where each gets as many as it has
  // processors.
  [[nodiscard]] const NumaNode& owner(std::size_t index, std::size_t count) const;

  // Each of these is a request, which the system may refuse. Memory must not have been touched.
  void confine_this_thread(int thread, int threads) const;
  void interleave(std::span<std::byte> memory) const;
  // Gives each node its part, in whole huge pages. Memory too small for that keeps its policy.
  void divide(std::span<std::byte> memory) const;

 private:
  std::vector<NumaNode> nodes_;
  std::size_t processors_ = 0;
};

}  // namespace oriel::cpu
