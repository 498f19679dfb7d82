// Runs a grid on one host thread, a block at a time, with a fiber for each CUDA thread.
//
// A warp runs alone until all its lanes reach a barrier or end, which is as far ahead of the others
// as a real one can get. So a missing barrier shows in at least one of the orders.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace oriel::emulator {

inline constexpr int kLanes = 32;

inline dim3 threadIdx;
inline dim3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

// Of blocks in a grid, of warps in a block, and of lanes in a warp.
enum class Order { kForward, kBackward, kRandom };

// Until this is called, ORIEL_EMULATOR_ORDER decides: forward, backward or random (the default).
void set_order(Order order);

// Fills `indices` with the numbers from 0, in that order.
void arrange(std::span<int> indices);

// Whether, just now, streams that nothing waits for run as far as they may: never in forward order,
// always in backward order, and at times in random order.
bool idle_streams_run_ahead();

void run_grid(const cudaLaunchConfig_t& config, const void* kernel,
              const std::function<void()>& thread);

// The rest are for code that runs in a grid.

// The stack of the thread that is running, and empty while none is.
inline std::span<const std::byte> running_stack;

int current_thread();
int current_lane();
std::span<std::byte> block_shared_memory();

// Whether this thread's kernel started early, and the thread has yet to wait for those before it.
bool& runs_early();

void meet_block();

// Waits for the whole warp. Then `instruction` runs once, on every lane's operands.
using Operands = std::span<void* const, kLanes>;
void meet_warp(void (*instruction)(Operands), void* operands);

std::uint64_t shuffle(unsigned mask, std::uint64_t value, int from_lane);

struct PendingCopy {
  void* to;
  const void* from;  // Null for zeros.
  int commits = 0;
};
std::vector<PendingCopy>& pending_copies();

}  // namespace oriel::emulator
