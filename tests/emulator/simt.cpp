#include "tests/emulator/simt.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>

#include "tests/emulator/access_counter.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/runtime.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
inline void __sanitizer_start_switch_fiber(void**, const void*, std::size_t) {}
inline void __sanitizer_finish_switch_fiber(void*, const void**, std::size_t*) {}
#endif

namespace oriel::emulator {
namespace {

namespace context = boost::context;

constexpr std::size_t kStackBytes = 128 << 10;

// AddressSanitizer must be told of every change of stack.
struct StackBounds {
  const void* bottom = nullptr;
  std::size_t size = 0;
};

void switch_to(context::fiber& target, StackBounds target_stack, StackBounds* came_from) {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, target_stack.bottom, target_stack.size);
  target = std::move(target).resume();
  __sanitizer_finish_switch_fiber(fake_stack, &came_from->bottom, &came_from->size);
}

enum class Waits { kNothing, kWarp, kBlock, kNextBlock };

// A fiber serves one thread of every block in turn, and never ends.
struct CudaThread {
  context::fiber fiber;
  StackBounds stack;
  dim3 index;
  int number = 0;
  Waits waits = Waits::kNextBlock;
  void (*instruction)(Operands) = nullptr;
  void* operands = nullptr;
  bool runs_early = false;
  std::vector<PendingCopy> copies;
};

struct Multiprocessor {
  std::deque<CudaThread> threads;
  context::fiber scheduler;
  StackBounds scheduler_stack;
  CudaThread* running = nullptr;
  const std::function<void()>* body = nullptr;
  std::span<std::byte> shared;
  bool starts_early = false;
  std::optional<Order> order;
  std::minstd_rand random{1};
};

// Never destroyed, since that would unwind every fiber.
Multiprocessor& sm = *new Multiprocessor;

Order order_from_environment() {
  const char* const value = std::getenv("ORIEL_EMULATOR_ORDER");
  const std::string name = value != nullptr ? value : "random";
  if (name == "forward") return Order::kForward;
  if (name == "backward") return Order::kBackward;
  if (name == "random") return Order::kRandom;
  throw std::runtime_error("ORIEL_EMULATOR_ORDER is " + name + ": use forward, backward or random");
}

dim3 coordinates(unsigned index, dim3 size) {
  return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

void wait_for(Waits what) {
  sm.running->waits = what;
  switch_to(sm.scheduler, sm.scheduler_stack, &sm.scheduler_stack);
}

context::fiber serve_blocks(context::fiber&& scheduler) {
  __sanitizer_finish_switch_fiber(nullptr, &sm.scheduler_stack.bottom, &sm.scheduler_stack.size);
  sm.scheduler = std::move(scheduler);
  while (true) {
    runs_early() = sm.starts_early;
    (*sm.body)();
    if (runs_early()) fault(cudaErrorLaunchFailure, "a thread that started early never waited");
    if (!pending_copies().empty()) fault(cudaErrorLaunchFailure, "a cp.async was never waited for");
    pending_copies().clear();
    wait_for(Waits::kNextBlock);
  }
}

void add_thread() {
  context::protected_fixedsize_stack allocator(kStackBytes);
  const context::stack_context stack = allocator.allocate();
  CudaThread& thread = sm.threads.emplace_back();
  thread.number = static_cast<int>(sm.threads.size() - 1);
  thread.stack = {static_cast<std::byte*>(stack.sp) - stack.size, stack.size};
  thread.fiber =
      context::fiber(std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                     allocator, serve_blocks);
}

// Returns whether any of its lanes is left waiting at a barrier.
bool run_warp(int warp) {
  std::array<int, kLanes> order{};
  arrange(order);
  std::array<CudaThread*, kLanes> lanes{};
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = &sm.threads[warp * kLanes + lane];
  while (true) {
    std::array<void*, kLanes> operands{};
    int meeting = 0;
    int at_barrier = 0;
    bool same = true;
    for (const int lane : order) {
      CudaThread& thread = *lanes[lane];
      if (thread.waits != Waits::kNextBlock) {
        sm.running = &thread;
        threadIdx = thread.index;
        StackBounds unused;
        running_stack = {static_cast<const std::byte*>(thread.stack.bottom), thread.stack.size};
        switch_to(thread.fiber, thread.stack, &unused);
        running_stack = {};
      }
      operands[lane] = thread.operands;
      meeting += thread.waits == Waits::kWarp ? 1 : 0;
      at_barrier += thread.waits == Waits::kBlock ? 1 : 0;
      same = same && thread.instruction == lanes[order[0]]->instruction;
    }
    if (is_counting) note_meeting();
    if (meeting == 0) return at_barrier > 0;
    if (meeting == kLanes && same) {
      lanes[0]->instruction(operands);
    } else {
      fault(cudaErrorLaunchFailure, "only part of a warp reached a warp-wide instruction");
    }
  }
}

void run_block(int threads) {
  std::ranges::fill(sm.shared, kNanByte);
  const auto block = std::ranges::subrange(sm.threads.begin(), sm.threads.begin() + threads);
  for (CudaThread& thread : block) thread.waits = Waits::kNothing;
  std::array<int, kMostThreads / kLanes> storage{};
  const std::span<int> warps = std::span(storage).first(threads / kLanes);
  while (true) {
    arrange(warps);
    bool at_barrier = false;
    for (const int warp : warps) at_barrier = run_warp(warp) || at_barrier;
    if (!at_barrier) return;
    if (std::ranges::count(block, Waits::kBlock, &CudaThread::waits) != threads) {
      fault(cudaErrorLaunchFailure, "only part of a block reached __syncthreads");
    }
  }
}

}  // namespace

void set_order(Order order) { sm.order = order; }

void arrange(std::span<int> indices) {
  if (!sm.order) sm.order = order_from_environment();
  std::iota(indices.begin(), indices.end(), 0);
  if (sm.order == Order::kBackward) std::ranges::reverse(indices);
  if (sm.order == Order::kRandom) std::ranges::shuffle(indices, sm.random);
}

bool idle_streams_run_ahead() {
  if (!sm.order) sm.order = order_from_environment();
  return sm.order == Order::kRandom ? sm.random() % 2 == 0 : sm.order == Order::kBackward;
}

void run_grid(const cudaLaunchConfig_t& config, const void* kernel,
              const std::function<void()>& thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  const auto threads = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
  while (std::ssize(sm.threads) < threads) add_thread();
  for (int i = 0; i < threads; ++i) sm.threads[i].index = coordinates(i, blockDim);

  // Of the exact size, so that AddressSanitizer sees an access past its end.
  const AlignedBytes shared = allocate_aligned(config.dynamicSmemBytes);
  sm.shared = {shared.get(), config.dynamicSmemBytes};
  sm.body = &thread;
  if (is_counting) note_launch({kernel, static_cast<unsigned>(threads), config.dynamicSmemBytes});
  sm.starts_early = config.numAttrs > 0;  // There is no other attribute.
  std::vector<int> blocks(std::size_t{gridDim.x} * gridDim.y * gridDim.z);
  arrange(blocks);
  for (const int block : blocks) {
    if (first_fault() != cudaSuccess) break;
    blockIdx = coordinates(block, gridDim);
    run_block(threads);
    if (is_counting) note_block_end();
  }
  if (is_counting) note_launch_end();
}

int current_thread() { return sm.running->number; }
bool& runs_early() { return sm.running->runs_early; }
int current_lane() { return sm.running->number % kLanes; }
std::span<std::byte> block_shared_memory() { return sm.shared; }
std::vector<PendingCopy>& pending_copies() { return sm.running->copies; }

void meet_block() { wait_for(Waits::kBlock); }

void meet_warp(void (*instruction)(Operands), void* operands) {
  sm.running->instruction = instruction;
  sm.running->operands = operands;
  wait_for(Waits::kWarp);
}

std::uint64_t shuffle(unsigned mask, std::uint64_t value, int from_lane) {
  if (mask != ~0U) fault(cudaErrorLaunchFailure, "the emulator shuffles only whole warps");
  struct Exchange {
    std::uint64_t given;
    int from;
    std::uint64_t taken;
  } mine{value, from_lane % kLanes, value};
  meet_warp(
      [](Operands lanes) {
        for (void* const lane : lanes) {
          auto& exchange = *static_cast<Exchange*>(lane);
          exchange.taken = static_cast<Exchange*>(lanes[exchange.from])->given;
        }
      },
      &mine);
  return mine.taken;
}

}  // namespace oriel::emulator
