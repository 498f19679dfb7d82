#include "tests/emulator/profiles.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "config/error.h"

namespace oriel::emulator {
namespace {

// The default is no real GPU. It has few multiprocessors, so that small checks fill it, and the
// least shared memory that Oriel supports. Unlike a real sm_89 it starts kernels early, so that
// their waits are checked.
constexpr Profile kProfiles[] = {
    {"small", "Emulated GPU", 8, 9, 8, 99, 90},
    {"a100", "Emulated A100", 8, 0, 108, 163, 80},
    {"l4", "Emulated L4", 8, 9, 58, 99, 89},
    {"rtx4090", "Emulated RTX 4090", 8, 9, 128, 99, 89},
    {"h100", "Emulated H100", 9, 0, 132, 227, 90},
    {"rtx5090", "Emulated RTX 5090", 12, 0, 170, 99, 120},
};

const Profile& profile_from_environment() {
  const char* const key = std::getenv("ORIEL_EMULATOR_PROFILE");
  if (key == nullptr) return kProfiles[0];
  const Profile* const found = std::ranges::find(kProfiles, key, &Profile::key);
  if (found != std::end(kProfiles)) return *found;
  std::string problem = std::string("ORIEL_EMULATOR_PROFILE is ") + key + "; use one of";
  for (const Profile& known : kProfiles) problem.append(" ").append(known.key);
  throw Error(problem);
}

}  // namespace

const Profile& profile() {
  static const Profile& chosen = profile_from_environment();
  return chosen;
}

}  // namespace oriel::emulator
