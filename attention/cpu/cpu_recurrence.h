// Recurrent layers on the CPU, of any shape. Threads divide chunks, channels and the columns of
// heads among themselves, never a sum.
#pragma once

#include <memory>

#include "attention/pool_layout.h"
#include "attention/recurrence.h"
#include "compute/cpu/runtime/isa.h"
#include "compute/cpu/runtime/thread_pool.h"

namespace oriel::cpu {

std::unique_ptr<Recurrence> make_recurrence(Isa isa, std::shared_ptr<ThreadPool> threads,
                                            const PoolLayout& layout, std::byte* pool,
                                            const StepLimits& limits);

}  // namespace oriel::cpu
