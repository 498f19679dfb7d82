#include "compute/cpu/runtime/isa.h"

#include <array>
#include <cstdlib>
#include <string>

#include "compute/cpu/runtime/dispatch.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

struct IsaNames {
  std::string_view option;
  std::string_view display;
};

constexpr std::array<IsaNames, 5> kNames{{{"avx512bf16", "AVX-512 BF16"},
                                          {"avx512", "AVX-512"},
                                          {"avx2", "AVX2"},
                                          {"neon", "NEON"},
                                          {"generic", "generic"}}};

const IsaNames& names_of(Isa isa) { return kNames.at(static_cast<std::size_t>(isa)); }

}  // namespace

std::string_view display_name(Isa isa) { return names_of(isa).display; }

std::vector<Isa> available_isas() {
  const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  std::vector<Isa> isas;
  if ((targets & HWY_AVX3) != 0) isas.push_back(Isa::kAvx512);
#if defined(__x86_64__)
  // AMD's bf16 dot product does two multiply-adds in the time of one, and Intel's takes as long as
  // both. So it is the default only on AMD.
  if (!isas.empty() && __builtin_cpu_supports("avx512bf16")) {
    isas.insert(__builtin_cpu_is("amd") ? isas.begin() : isas.end(), Isa::kAvx512Bf16);
  }
#endif
  if ((targets & HWY_AVX2) != 0) isas.push_back(Isa::kAvx2);
  if ((targets & ORIEL_NEON_TARGET) != 0) isas.push_back(Isa::kNeon);
  isas.push_back(Isa::kGeneric);
  return isas;
}

Isa default_isa() {
  const std::vector<Isa> isas = available_isas();
  const char* wanted = std::getenv("ORIEL_CPU_ISA");
  if (wanted == nullptr || *wanted == '\0') return isas.front();
  std::string offered;
  for (const Isa isa : isas) {
    if (names_of(isa).option == wanted) return isa;
    offered.append(offered.empty() ? "" : ", ").append(names_of(isa).option);
  }
  throw Error(std::string("ORIEL_CPU_ISA is '") + wanted + "', but this machine offers only " +
              offered);
}

}  // namespace oriel::cpu
