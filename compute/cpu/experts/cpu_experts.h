// Mixture-of-experts layers on the CPU. Rows are sorted by expert, so that a batch reads an expert
// once. Threads divide outputs among themselves, never a sum.
#pragma once

#include <memory>

#include "compute/cpu/runtime/isa.h"
#include "compute/cpu/runtime/thread_pool.h"
#include "compute/experts.h"

namespace oriel::cpu {

// Both throw Error for a shape that there is no kernel for.
ExpertsMemory experts_memory(Isa isa, int threads, const ExpertsShape& shape, int max_rows);
std::unique_ptr<Experts> make_experts(Isa isa, std::shared_ptr<ThreadPool> pool,
                                      const ExpertsOptions& options);

}  // namespace oriel::cpu
