// The instruction sets that the CPU kernels are compiled for. A device keeps one for its lifetime,
// because results are bit-identical only within one.
#pragma once

#include <string_view>
#include <vector>

namespace oriel::cpu {

// kAvx512Bf16 is kAvx512, except that activations are rounded to bf16 for a matmul with bf16
// weights.
enum class Isa { kAvx512Bf16, kAvx512, kAvx2, kNeon, kGeneric };

// For people: "AVX-512".
std::string_view display_name(Isa isa);

// Returns the instruction sets that this machine runs, best first. kGeneric is always the last.
std::vector<Isa> available_isas();

// Returns the one that ORIEL_CPU_ISA names (avx512bf16, avx512, avx2, neon or generic), or else the
// best. Throws Error if it names one that this machine lacks.
Isa default_isa();

}  // namespace oriel::cpu
