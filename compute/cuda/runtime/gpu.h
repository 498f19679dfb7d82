// The GPUs to run on, which are the first that CUDA_VISIBLE_DEVICES leaves, and their memory.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "compute/device.h"

namespace oriel::cuda {

struct Gpu {
  std::string name;
  int major = 0;  // The compute capability.
  int minor = 0;
  int multiprocessors = 0;
  int index = 0;         // CUDA's number for it.
  int shared_bytes = 0;  // The most shared memory that a block can ask for.
};

// The newest CUDA that the driver supports, as CUDART_VERSION counts. 0 if there is no driver.
int driver_version();
// For people: "13.0".
std::string version_name(int version);

// Empty if there is no driver or no GPU. Throws Error if there is a GPU that cannot be used.
std::optional<Gpu> find_gpu();
// The same for `count` GPUs of one kind. It opens none.
std::vector<Gpu> find_gpus(int count);
// Makes it the calling thread's GPU, to which all below applies.
void open_gpu(const Gpu& gpu);

// Lets the kernel start with this much shared memory, on any of the GPU's streams. An allowance is
// never lowered, since a graph may hold a launch that needs the larger one.
void allow_shared_memory(const char* action, const void* kernel, std::size_t bytes);

std::size_t free_gpu_memory();

// Throws Error, with both sizes, if the GPU has too little left.
Buffer allocate_on_gpu(std::size_t bytes);

// Host memory that the GPU copies to and from while the host goes on.
Buffer allocate_pinned(std::size_t bytes);
// Empty where that would throw for want of memory, for a caller with better advice to give.
std::optional<Buffer> try_allocate_pinned(std::size_t bytes);

}  // namespace oriel::cuda
