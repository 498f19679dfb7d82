// Runs a test's body with a CPU device of three threads, for every instruction set at hand.
#pragma once

#include "compute/cpu/cpu_device.h"
#include "tests/support/catch.h"

namespace oriel::cpu {

template <typename Body>
void on_each_isa(const Body& body) {
  for (const Isa isa : available_isas()) {
    const auto device = make_device(isa, std::make_shared<ThreadPool>(3));
    INFO(device->traits().description);
    body(*device);
  }
}

}  // namespace oriel::cpu
