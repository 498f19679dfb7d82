// Sums across emulated GPUs, and the mistakes that the stand-in for NCCL must notice.
#include <cstdint>
#include <cstdlib>
#include <future>
#include <random>
#include <vector>

#include "attention/backend.h"
#include "config/error.h"
#include "tests/kernels/half.h"
#include "tests/support/catch.h"

namespace oriel::emulator {
namespace {

using Halves = std::vector<std::uint16_t>;

struct Box {
  Box(int gpus, bool deterministic) {
    setenv("ORIEL_EMULATOR_CARDS", "4", 1);
    ranks = open_cuda_backends(gpus, DType::kBF16, {.deterministic = deterministic});
  }
  Box(const Box&) = delete;
  Box& operator=(const Box&) = delete;
  ~Box() {
    while (!ranks.empty()) ranks.pop_back();  // GPU 0 is left as this thread's.
  }

  std::future<Halves> sum(int rank, Halves values) {
    return std::async(std::launch::async, [&backend = ranks[rank], values]() mutable {
      Device& device = *backend.device;
      device.make_current();
      const int size = static_cast<int>(values.size());
      const Buffer memory = device.memory().allocate(std::span(values).size_bytes());
      device.ops().upload(std::as_bytes(std::span(values)), memory.data());
      backend.collectives->sum({memory.data(), DType::kBF16, 1, size, size});
      device.ops().download(memory.data(), std::as_writable_bytes(std::span(values)));
      return values;
    });
  }

  std::vector<Backend> ranks;
};

TEST_CASE("every rank gets the same sum, which is in rank order only if it is deterministic") {
  constexpr int kRanks = 3;
  const bool deterministic = GENERATE(false, true);
  const int size = deterministic ? (1 << 20) + 12 : 300;  // More than is gathered at once.
  std::minstd_rand random(1);
  Box box(kRanks, deterministic);
  std::vector<float> exact(size);
  std::vector<std::future<Halves>> sums;
  for (int rank = 0; rank < kRanks; ++rank) {
    Halves term(size);
    for (int i = 0; i < size; ++i) {
      term[i] = 0x3e00 + random() % 0x400;
      exact[i] += from_half(DType::kBF16, term[i]);
    }
    sums.push_back(box.sum(rank, term));
  }
  Halves in_order(size);
  for (int i = 0; i < size; ++i) in_order[i] = to_half(DType::kBF16, exact[i]);
  const Halves first = sums[0].get();
  CHECK((first == in_order) == deterministic);
  for (int rank = 1; rank < kRanks; ++rank) CHECK((sums[rank].get() == first));
}

TEST_CASE("ranks that sum different sizes wait until they are aborted") {
  Box box(2, false);
  std::future<Halves> sums[] = {box.sum(0, Halves(8)), box.sum(1, Halves(12))};
  const auto watch_the_link = [&] {
    while (sums[0].wait_for(std::chrono::milliseconds(1)) == std::future_status::timeout) {
      box.ranks[0].collectives->check_link();
    }
  };
  CHECK_THROWS_AS(watch_the_link(), Error);
  for (const Backend& rank : box.ranks) rank.collectives->abort();
  for (const std::future<Halves>& sum : sums) sum.wait();
  CHECK_THROWS_AS(box.sum(0, Halves(8)).get(), Error);
}

TEST_CASE("a card's stream and memory serve that card alone") {
  Box box(2, false);
  Device& first = *box.ranks[0].device;
  Device& second = *box.ranks[1].device;
  first.make_current();
  const Buffer memory = first.memory().allocate(4);
  first.ops().fill(memory.data(), 4, std::byte{0});
  CHECK_THROWS_AS(second.ops().fill(memory.data(), 4, std::byte{0}), Error);
  second.make_current();
  CHECK_THROWS_AS(second.ops().fill(memory.data(), 4, std::byte{0}), Error);
}

}  // namespace
}  // namespace oriel::emulator
