// The cache's memory on one device. Its address is fixed and its blocks keep their numbers, so
// kernels and captured graphs need not know when it is resized.
#pragma once

#include <cstddef>
#include <memory>

#include "attention/backend.h"

namespace oriel {

// What a block holds at first. Poison is NaN, so that reading an unwritten slot shows.
enum class PoolContents { kUntouched, kPoison };
inline constexpr std::byte kPoisonByte{0xff};  // NaN in every floating-point type.

class PoolMemory {
 public:
  // It starts with the layout's blocks. The back end must outlive it. Throws Error.
  PoolMemory(const Backend& backend, const PoolLayout& layout, PoolContents contents);

  [[nodiscard]] std::byte* data() const { return range_ ? range_->data() : fixed_.data(); }
  [[nodiscard]] std::byte* address_of(BlockId block) const;
  [[nodiscard]] std::size_t block_bytes() const { return layout_.block_bytes; }
  [[nodiscard]] int blocks() const { return blocks_; }
  [[nodiscard]] DeviceMemory& device_memory() const { return backend_.device->memory(); }
  void make_current() const { backend_.device->make_current(); }

  // Returns the layout at the pool's largest possible size, for which page tables must be built.
  [[nodiscard]] const PoolLayout& largest_layout() const { return layout_; }

  // The blocks that remain keep their contents. Throws Error, having changed nothing, if the device
  // has too little free.
  void resize(int blocks);

 private:
  [[nodiscard]] std::size_t bytes_for(int blocks) const;
  void fill_new_memory(std::size_t from, std::size_t to);

  const Backend& backend_;
  PoolLayout layout_;
  PoolContents contents_;
  int blocks_;
  std::unique_ptr<AddressRange> range_;
  Buffer fixed_;  // This is used if no range can be reserved. Such a pool cannot grow.
};

}  // namespace oriel
