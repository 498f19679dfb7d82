// The cache's size: what a model needs and can use, and what a given size holds.
#pragma once

#include <cstdint>
#include <string>

#include "attention/pool_layout.h"
#include "config/options.h"
#include "models/memory_plan.h"
#include "scheduler/settings.h"

namespace oriel {

// Sets the least, the wanted and the useful size in `needs`.
void add_cache_needs(const ServeOptions& options, const SchedulerSettings& settings,
                     const PoolLayout& layout, MemoryNeeds& needs);

// Gives the layout and the settings the plan's cache, and lowers the context to what one request
// can reach in it, so that every accepted request can finish. Throws Error if that is too little.
void size_cache(const MemoryPlan& plan, const ServeOptions& options, PoolLayout& layout,
                SchedulerSettings& settings);

// For people: "4096 tokens (2.0 MiB)".
std::string describe_cache(const PoolLayout& layout);

}  // namespace oriel
