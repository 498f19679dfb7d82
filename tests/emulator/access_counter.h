// Counts the memory accesses of emulated kernels as a GPU would group and serve them.
//
// Between two of a warp's meeting points, the lanes' n-th accesses from one place in the code form
// one *request*. Plain loads and stores arrive only from code that is built as in tests/traffic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

namespace oriel::emulator {

inline constexpr int kSectorBytes = 32;

// A launch that touches no more than this of an allocation is taken to keep it in the L2 cache.
inline constexpr std::int64_t kCachedBytes = 256 << 10;

struct CountedLaunch {
  const void* kernel = nullptr;
  unsigned threads = 0;
  std::size_t shared_bytes = 0;
  std::int64_t tensor_instructions = 0;
};

struct AccessCounts {
  std::vector<CountedLaunch> launches;

  // Global memory. Reads and writes are counted apart, and then added.
  std::int64_t used_bytes = 0;      // Of each request, the bytes that some lane asked for,
  std::int64_t fetched_bytes = 0;   // and the whole sectors that hold them.
  std::int64_t distinct_bytes = 0;  // Each sector once for each launch.
  std::int64_t global_bytes = 0;    // Each sector once for each block, but see kCachedBytes.

  // Passes over shared memory beyond the fewest that a request's size allows. A warp's main loop is
  // from its first mma to its last, or if it has none, all that it does.
  std::int64_t main_loop_conflicts = 0;
  std::int64_t other_conflicts = 0;

  // By the address of the code that made the access.
  std::map<const void*, std::int64_t> unused_bytes_at;
  std::map<const void*, std::int64_t> conflicts_at;
};

// Counts the kernels that `work` launches, and waits for them.
AccessCounts count_accesses(const std::function<void()>& work);

// The rest are for the emulator and the compiler's hooks, and only while this is set.
inline bool is_counting = false;

enum class Direction { kRead, kWrite };

// By the running thread. An address that is neither shared nor the GPU's is passed over.
void note_access(const void* address, std::size_t bytes, Direction direction, const void* code);
// A lane whose cp.async writes zeros reads nothing, but keeps its place in the request.
void note_absent_access(const void* code);
void note_call(const void* caller);
void note_return();
void note_tensor_instruction();

void note_launch(const CountedLaunch& launch);
void note_meeting();  // Every lane of the running warp has stopped.
void note_block_end();
void note_launch_end();

}  // namespace oriel::emulator
