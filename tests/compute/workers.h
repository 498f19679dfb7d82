// Waits for a thread pool's workers, as the system sees them.
#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace oriel::cpu {

inline int sleeping_workers() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string id;
    std::string name;
    std::string state;
    std::ifstream(task.path() / "stat") >> id >> name >> state;
    if (name == "(oriel-compute)" && state == "S") ++count;
  }
  return count;
}

// Waits far longer than any machine needs.
template <typename Condition>
bool eventually(const Condition& holds) {
  for (int tries = 0; tries < 30000 && !holds(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return holds();
}

}  // namespace oriel::cpu
