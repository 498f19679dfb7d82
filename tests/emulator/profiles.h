// The kinds of GPU that the emulator can be. ORIEL_EMULATOR_PROFILE names one: a100, l4, rtx4090,
// h100 or rtx5090. Kernels cut up their work by the GPU, so each profile runs other plans.
#pragma once

#include <string_view>

namespace oriel::emulator {

struct Profile {
  std::string_view key;
  const char* name;
  int major;  // The compute capability.
  int minor;
  int multiprocessors;
  int shared_kib;   // The most that one block can opt in to.
  int code_target;  // The newest target whose code it runs, as in sm_90.
};

// Throws if the variable names no profile.
const Profile& profile();

}  // namespace oriel::emulator
