// The pool's memory and copies, on the CPU and on the emulated GPU. The GPU runs its streams as
// late or as early as their events allow, so a missing wait shows as a wrong byte.
#include <algorithm>

#include "config/error.h"
#include "models/runner/pool_runner.h"
#include "tests/emulator/calls.h"
#include "tests/emulator/runtime.h"
#include "tests/emulator/simt.h"
#include "tests/support/catch.h"

namespace oriel::test {
namespace {

enum class Hardware { kCpu, kLateGpu, kEarlyGpu };

Backend open_hardware(Hardware hardware) {
  if (hardware == Hardware::kCpu) return open_cpu_backend(1);
  using emulator::Order;
  emulator::set_order(hardware == Hardware::kLateGpu ? Order::kForward : Order::kBackward);
  return *open_cuda_backend(DType::kBF16);
}

// A step fills the blocks that it maps, and that of its live state, with its number.
struct FillingRunner final : Runner {
  void forward(const StepPlan& plan) override {
    ++steps;
    if (plan.chunks.empty()) return;
    for (const BlockId block : plan.mapped_blocks) fill(block);
    for (const PageId state : plan.chunks.front().rows[0]) fill(BlockId{raw(state)});
  }
  void sample(const StepPlan& /*plan*/) override {}
  void collect(StepResult& /*result*/) override {}
  void fill(BlockId block) const {
    for (PoolMemory* const pool : pools) {
      device->ops().fill(pool->address_of(block), pool->block_bytes(),
                         static_cast<std::byte>(steps));
    }
  }

  Device* device = nullptr;
  std::vector<PoolMemory*> pools;
  int steps = 0;
};

// Two pools, as with two ranks.
struct PoolRig {
  PoolRig(Hardware hardware, std::size_t block_bytes, int blocks)
      : backend(open_hardware(hardware)),
        layout{.cache = {.groups = {{GroupKind::kState}}, .blocks = blocks},
               .block_bytes = block_bytes,
               .states = {{}}} {
    steps.device = backend.device.get();
    steps.pools = {&first, &second};
  }

  void step(std::vector<BlockId> blocks, std::vector<PageId> live_state = {}) {
    StepPlan plan{.mapped_blocks = std::move(blocks), .chunks = {{.rows = {live_state}}}};
    for (int i = 0; i < std::ssize(plan.mapped_blocks); ++i) {
      plan.mappings.push_back({0, PageId{raw(plan.mapped_blocks[i])}, i});
    }
    runner.forward(plan);
  }

  // The value of all its bytes, or -1 if they differ.
  static int value_of(std::span<const std::byte> bytes) {
    return bytes.size() == static_cast<std::size_t>(std::ranges::count(bytes, bytes.front()))
               ? std::to_integer<int>(bytes.front())
               : -1;
  }

  int value_in_pool(int block) {
    std::vector<std::byte> bytes(copier.block_bytes());
    const std::span all(bytes);
    backend.device->ops().download(first.address_of(BlockId{block}), all.first(layout.block_bytes));
    backend.device->ops().download(second.address_of(BlockId{block}), all.last(layout.block_bytes));
    return value_of(bytes);
  }

  std::span<std::byte> host(int index) {
    return {memory.get() + index * copier.block_bytes(), copier.block_bytes()};
  }

  void wait_for(CopyId copy) {
    while (!copier.finished(copy)) continue;
  }

  Backend backend;
  PoolLayout layout;
  PoolMemory first{backend, layout, PoolContents::kUntouched};
  PoolMemory second{backend, layout, PoolContents::kUntouched};
  PoolCopier copier{{&first, &second}};
  std::shared_ptr<std::byte> memory = copier.allocate(layout.cache.blocks * copier.block_bytes());
  FillingRunner steps;
  PoolRunner runner{steps, copier};
};

TEST_CASE("copies keep their place among the steps") {
  // Sizes for the kernel, for the copy engine, and for neither's alignment.
  PoolRig rig(GENERATE(Hardware::kCpu, Hardware::kLateGpu, Hardware::kEarlyGpu),
              GENERATE(512, 256 << 10, 36), 4);
  const BlockId block{1};
  rig.step({block});
  const CopyId out = rig.copier.copy_out(block, rig.host(0).data());
  std::ranges::fill(rig.host(1), std::byte{9});

  SECTION("a block that is saved may be mapped by the very next step") {
    rig.step({block});
    CHECK(rig.value_in_pool(1) == 2);
  }
  SECTION("or be overwritten as a live state") {
    rig.step({}, {PageId{1}});
    CHECK(rig.value_in_pool(1) == 2);
  }
  SECTION("or be loaded into") {
    rig.wait_for(rig.copier.copy_in(rig.host(1).data(), block));
    CHECK(rig.value_in_pool(1) == 9);
  }
  SECTION("a load comes after the steps that have started") {
    rig.step({BlockId{2}});
    rig.wait_for(rig.copier.copy_in(rig.host(1).data(), BlockId{2}));
    CHECK(rig.value_in_pool(2) == 9);
  }
  SECTION("an abandoned load does not overwrite the block's next owner") {
    const CopyId in = rig.copier.copy_in(rig.host(1).data(), BlockId{2});
    rig.copier.abandon(in);
    rig.step({BlockId{2}});
    CHECK(rig.value_in_pool(2) == 2);
    rig.wait_for(in);
    CHECK(rig.value_in_pool(2) == 2);
  }
  rig.wait_for(out);
  CHECK(PoolRig::value_of(rig.host(0)) == 1);
}

TEST_CASE("a failure while a load is abandoned is left for the next step") {
  PoolRig rig(Hardware::kLateGpu, 512, 4);
  const CopyId in = rig.copier.copy_in(rig.host(0).data(), BlockId{1});
  if (GENERATE(false, true)) rig.copier.start();
  emulator::fault(cudaErrorIllegalAddress, "a planted fault");
  rig.copier.abandon(in);
  // Even if the GPU recovers, the load was never put before the block's next owner.
  REQUIRE(cudaDeviceReset() == cudaSuccess);
  CHECK_THROWS_WITH(rig.step({BlockId{1}}), ContainsSubstring("a planted fault"));
  CHECK_THROWS_WITH(rig.runner.resize({.blocks = 2}), ContainsSubstring("a planted fault"));
  CHECK(rig.steps.steps == 0);
  CHECK(rig.first.blocks() == 4);
}

TEST_CASE("a step waits for no copy of other blocks, and many small copies take few calls") {
  constexpr int kBlocks = 300;
  PoolRig rig(Hardware::kLateGpu, 64, kBlocks + 1);
  std::vector<BlockId> blocks;
  for (int block = kBlocks; block > 0; --block) blocks.push_back(BlockId{block});
  rig.step(blocks);
  std::ranges::fill(rig.host(0), std::byte{0});
  const auto calls = [] {
    using enum emulator::Call;
    return emulator::calls_so_far(kLaunch) + emulator::calls_so_far(kDownload);
  };
  const std::int64_t before = calls();
  CopyId last{};
  for (int i = 0; i < kBlocks; ++i) last = rig.copier.copy_out(blocks[i], rig.host(i).data());
  rig.copier.start();
  CHECK(calls() - before <= 4);

  rig.step({BlockId{kBlocks + 1}});
  CHECK(rig.value_in_pool(kBlocks + 1) == 2);
  CHECK(PoolRig::value_of(rig.host(0)) == 0);
  rig.wait_for(last);
  CHECK(PoolRig::value_of({rig.memory.get(), kBlocks * rig.copier.block_bytes()}) == 1);
}

TEST_CASE("a pool is resized in place, keeps what is moved, and gives its memory back") {
  const Hardware hardware = GENERATE(Hardware::kCpu, Hardware::kLateGpu, Hardware::kEarlyGpu);
  PoolRig rig(hardware, 1 << 20, 2);
  const std::byte* const address = rig.first.data();
  const std::size_t free = rig.backend.device->memory().free_bytes();
  rig.step({BlockId{1}});
  rig.runner.resize({.blocks = 70});
  rig.step({BlockId{70}});
  const CopyId out = rig.copier.copy_out(BlockId{70}, rig.host(0).data());
  rig.runner.resize({.blocks = 2, .moves = {{BlockId{70}, BlockId{2}}}});
  CHECK(rig.first.data() == address);
  CHECK(rig.value_in_pool(1) == 1);
  CHECK(rig.value_in_pool(2) == 2);
  rig.wait_for(out);
  CHECK(PoolRig::value_of(rig.host(0)) == 2);
  if (hardware == Hardware::kCpu) return;

  CHECK(rig.backend.device->memory().free_bytes() == free);
  // The GPU has room for one of the two pools at this size.
  CHECK_THROWS_WITH(rig.runner.resize({.blocks = 4000}), ContainsSubstring("can be spared"));
  CHECK(rig.first.blocks() == 2);
  CHECK(rig.backend.device->memory().free_bytes() == free);
}

}  // namespace
}  // namespace oriel::test
