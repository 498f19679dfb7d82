// The devices that share a model, each with a host thread of its own. Once any of them has failed,
// none waits for another, and all later work is refused. A lone device has no thread, and its
// failures are the caller's business.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "attention/backend.h"

namespace oriel {

class Ranks {
 public:
  // If there are several back ends, this tests their collectives with an all-reduce. Throws Error.
  explicit Ranks(std::vector<Backend> backends);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  [[nodiscard]] int size() const { return static_cast<int>(backends_.size()); }
  // Makes the rank's device current on the calling thread, and returns its back end.
  [[nodiscard]] const Backend& select(int rank) const;

  // Runs `work` on every rank's thread, and waits for all. Throws the first failure among them.
  void run(const std::function<void(int rank)>& work);

  // Returns the free bytes of the device that has the fewest.
  [[nodiscard]] std::uint64_t free_memory() const;
  // For people: "2 x NVIDIA H100 (CUDA, sm_90, bf16), tensor parallel".
  [[nodiscard]] std::string description() const;

 private:
  void serve(int rank);
  void attempt(int rank, const std::function<void()>& action);
  void stop();

  std::vector<Backend> backends_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const std::function<void(int)>* work_ = nullptr;
  std::uint64_t rounds_ = 0;
  int working_ = 0;
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

// A T on each rank, made on its thread and destroyed with its device current.
template <typename T>
class PerRank {
 public:
  // `make` takes the rank, and returns a std::unique_ptr<T>. `ranks` must outlive this.
  template <typename Make>
  PerRank(Ranks& ranks, Make make) : items_(ranks.size()) {
    ranks.run([&](int rank) {
      items_[rank] = {make(rank).release(), [device = ranks.select(rank).device.get()](T* item) {
                        device->make_current();
                        delete item;
                      }};
    });
  }

  [[nodiscard]] T& operator[](int rank) const { return *items_[rank]; }

  [[nodiscard]] std::vector<T*> all() const {
    std::vector<T*> pointers;
    pointers.reserve(items_.size());
    for (const auto& item : items_) pointers.push_back(item.get());
    return pointers;
  }

 private:
  std::vector<std::unique_ptr<T, std::function<void(T*)>>> items_;
};

}  // namespace oriel
