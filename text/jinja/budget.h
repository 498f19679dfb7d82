// The limits on a template, and the running account of the rendering on this thread. Whatever takes
// time or memory in proportion to a value's size pays for it here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string_view>
#include <utility>

namespace oriel::jinja {

inline constexpr std::int64_t kMaxSteps = 50'000'000;
inline constexpr std::int64_t kMaxMemory = std::int64_t{512} << 20;
inline constexpr std::size_t kMaxTextSize = std::size_t{64} << 20;
inline constexpr std::size_t kMaxSourceSize = std::size_t{1} << 20;
inline constexpr std::int64_t kMaxRange = 100'000;
inline constexpr int kMaxValueDepth = 256;
inline constexpr int kMaxSyntaxDepth = 100;  // Of brackets and blocks.
inline constexpr int kMaxRunDepth = 1000;    // Of blocks, expressions and macros in progress.

// Throws Error, with the parts joined as its message.
[[noreturn]] void fail(std::initializer_list<std::string_view> message);
[[noreturn]] void fail_limit(std::string_view what, std::int64_t limit, std::string_view unit);

// What is left. Outside a rendering, it never runs out.
struct Budget {
  std::int64_t steps = std::numeric_limits<std::int64_t>::max() / 2;
  std::int64_t bytes = std::numeric_limits<std::int64_t>::max() / 2;
  std::int64_t granted_steps = 0;
  std::int64_t granted_bytes = kMaxMemory;
};
inline thread_local constinit Budget budget;

// Holds this thread to the limits while it lives. One inside another has the same limit on memory.
class Metering {
 public:
  explicit Metering(std::int64_t steps, std::int64_t bytes = budget.granted_bytes)
      : before_(std::exchange(budget, {steps, bytes, steps, bytes})) {}
  Metering(const Metering&) = delete;
  ~Metering() { budget = before_; }

 private:
  Budget before_;
};

inline void spend(std::size_t steps) {
  budget.steps -= static_cast<std::int64_t>(steps);
  if (budget.steps < 0) [[unlikely]]
    fail_limit("rendering takes", budget.granted_steps, "steps");
}

// For copying, comparing or searching bytes in bulk.
inline void spend_on_bytes(std::size_t bytes) { spend(1 + bytes / 32); }

// Memory that counts against the budget until its owner dies.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Charge() { budget.bytes += bytes_; }

  void add(std::size_t bytes) {
    bytes_ += static_cast<std::int64_t>(bytes);
    budget.bytes -= static_cast<std::int64_t>(bytes);
    if (budget.bytes < 0) [[unlikely]]
      fail_limit("rendering takes", budget.granted_bytes >> 20, "MiB of memory");
    spend_on_bytes(bytes);
  }

 private:
  std::int64_t bytes_ = 0;
};

// One level of a recursion.
class Descent {
 public:
  Descent(int& depth, int limit, std::string_view what) : depth_(depth) {
    if (depth_ >= limit) [[unlikely]]
      fail_limit(what, limit, "deep");
    ++depth_;
  }
  Descent(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace oriel::jinja
