// The emulated machine's GPUs. ORIEL_EMULATOR_CARDS says how many there are: 1 by default. Memory,
// streams, events and faults each belong to one GPU.
#pragma once

namespace oriel::emulator {

inline constexpr int kMostGpus = 8;

int gpu_count();

// What cudaSetDevice chose on this thread.
int& thread_gpu();

// Held by each call into the runtime, since one host thread at a time may be inside. Turns nest.
class Turn {
 public:
  // For the calling thread's GPU, or within another turn for that one's.
  Turn();
  explicit Turn(int gpu);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  // Lets other threads in for a moment.
  static void pass();

 private:
  int outer_gpu_;
};

// That of the innermost turn.
inline int active_gpu = 0;

}  // namespace oriel::emulator
