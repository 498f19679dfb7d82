#include "compute/cuda/build_fit.h"

#include <cstdlib>
#include <sstream>
#include <string_view>

#include "compute/cuda/cublas_library.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

// Machine code runs on later cards of its major version, unless its name ends in "a".
bool has_machine_code(const CudaBuild& build, const Card& card) {
  std::istringstream names(build.compiled_cards);
  for (std::string name; names >> name;) {
    const int number = std::stoi(name.substr(std::string_view("sm_").size()));
    const int minor = number % 10;
    if (number / 10 != card.major) continue;
    if (minor == card.minor || (minor < card.minor && !name.ends_with('a'))) return true;
  }
  return false;
}

std::string dotted(std::array<int, 2> version) {
  return std::to_string(version[0]) + "." + std::to_string(version[1]);
}

}  // namespace

std::optional<CudaBuild> this_build() {
#ifdef ORIEL_NVCC
  const CublasLibrary cublas = load_cublas();
  return CudaBuild{.nvcc = ORIEL_NVCC,
                   .compiled_cards = ORIEL_COMPILED_CARDS,
                   .known_cards = ORIEL_KNOWN_CARDS,
                   .own_cublas = {CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR},
                   .loaded_cublas = cublas.version,
                   .cublas_path = cublas.path};
#else
  return std::nullopt;
#endif
}

std::optional<std::string> misfit(const CudaBuild& build, const Card& card) {
  constexpr int kKnownToEveryCublas = 9;  // CUDA 12.0 came out after Hopper.
  const std::string number = std::to_string(card.major * 10 + card.minor);
  const std::string named = card.name + " (sm_" + number + ")";
  if ((" " + build.known_cards + " ").find(" " + number + " ") == std::string::npos) {
    return named + " is newer than CUDA " + build.nvcc +
           ", with which Oriel was built; build it on this machine with scripts/serve";
  }
  if (!has_machine_code(build, card)) {
    return "Oriel was built for " + build.compiled_cards + ", and has no machine code for " +
           named + "; build it on this machine with scripts/serve, or with " +
           "-DORIEL_CUDA_ARCHITECTURES=" + number;
  }
  if (card.major > kKnownToEveryCublas && build.loaded_cublas < build.own_cublas) {
    return build.cublas_path + " is cuBLAS " + dotted(build.loaded_cublas) +
           ", which may predate " + named + "; update it to " + dotted(build.own_cublas) +
           " or later, or build Oriel on this machine with scripts/serve";
  }
  return std::nullopt;
}

void check_build_fits(const Card& card) {
  const char* const allowed = std::getenv("ORIEL_CUDA_ALLOW_PTX");
  if (allowed != nullptr && std::string_view(allowed) == "1") return;
  const std::optional<CudaBuild> build = this_build();
  if (const auto problem = build ? misfit(*build, card) : std::nullopt) {
    throw Error(*problem +
                ". To have the driver compile slower code for the card instead, set "
                "ORIEL_CUDA_ALLOW_PTX=1");
  }
}

}  // namespace oriel::cuda
