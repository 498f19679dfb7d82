// Counts what the host asks of the GPU. If ORIEL_EMULATOR_TRACE names a file, each call is also a
// line there: its kind, then a copy's bytes or a graph's launches.
#pragma once

#include <cstddef>
#include <cstdint>

namespace oriel::emulator {

// A launch is a kernel, a product, a fill or a copy within the GPU, and is not in a graph.
enum class Call { kLaunch, kGraph, kUpload, kDownload, kWait };

void note(Call call, std::size_t size = 0);

std::int64_t calls_so_far(Call call);

}  // namespace oriel::emulator
