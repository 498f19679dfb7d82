// Measures the two limits of CPU inference: how fast this machine reads memory, and how fast it
// does multiply-adds (fp32, or bf16 dot products).
//
// A limit that is measured too low makes every speed look better than it is. So memory is read in
// several patterns and the best one counts, and the multiply-add loop must hold nothing else
// (docs/reference/bench.md shows how to check).
#include "compute/cpu/runtime/cpu_diagnostics.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "compute/cpu/matmul/integer_kernel.h"
#include "compute/cpu/runtime/dispatch.h"
#include "compute/cpu/runtime/memory.h"
#include "compute/cpu/runtime/resources.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/runtime/cpu_diagnostics.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/matmul/integer_dot-inl.h"
#include "compute/cpu/runtime/multiply_add-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

// Enough independent sums to hide the latency of every unit, and few enough to stay in registers.
constexpr int kProbeSums = kRegisters * 3 / 4;

// Returns the operations done. `seed` is read and written, so that nothing can be left out.
template <bool Pairs>
HWY_NOINLINE double multiply_add(int rounds, float* seed) {
  const Vec x = splat(*seed);
  Vec sums[kProbeSums];
  ORIEL_UNROLL
  for (int i = 0; i < kProbeSums; ++i) sums[i] = splat(static_cast<float>(i));
  for (int round = 0; round < rounds; ++round) {
    ORIEL_UNROLL
    for (Vec& sum : sums) {
#if HWY_TARGET == HWY_AVX3
      sum = plus_product<Pairs>(sum, x, x);
#else
      sum = hn::MulAdd(x, x, sum);
#endif
    }
  }
  Vec total = splat(0);
  ORIEL_UNROLL
  for (const Vec& sum : sums) total = hn::Add(total, sum);
  *seed = sum_of_lanes(total);
  return (Pairs ? 4.0 : 2.0) * rounds * kProbeSums * kLanes;
}

// The same for products of bytes, as the narrowest codes take them.
template <bool Fused>
HWY_NOINLINE double multiply_bytes(int rounds, float* seed) {
  const IntVec x = hn::BitCast(Ints(), splat(*seed));
  IntVec sums[kProbeSums];
  ORIEL_UNROLL
  for (int i = 0; i < kProbeSums; ++i) sums[i] = splat_int(i);
  for (int round = 0; round < rounds; ++round) {
    ORIEL_UNROLL
    for (IntVec& sum : sums) Dot<false, Fused>::add(sum, sum, x);
  }
  IntVec total = x;
  ORIEL_UNROLL
  for (const IntVec& sum : sums) total = hn::Xor(total, sum);
  *seed = sum_of_lanes(hn::BitCast(Floats(), total));
  return 8.0 * rounds * kProbeSums * kLanes;
}

using Probe = double (*)(int, float*);
constexpr Probe kProbes[] = {multiply_add<false>, multiply_add<HWY_TARGET == HWY_AVX3>,
                             multiply_bytes<false>, multiply_bytes<kHasFusedDot>};

// Reads `count` floats as Streams interleaved sequences, a cache line at a time. Cache is the
// level to prefetch into, or 0 to leave that to the hardware, or 4 to pass by the outer levels.
template <int Streams, int Cache>
float read_streams(const float* from, std::size_t count) {
  constexpr int kLine = 16;
  constexpr int kAhead = 32 * kLine;
  const std::size_t length = count / Streams;
  Vec sums[Streams];
  ORIEL_UNROLL
  for (Vec& sum : sums) sum = splat(0);
  for (const float* line = from; line != from + length; line += kLine) {
    ORIEL_UNROLL
    for (int s = 0; s < Streams; ++s) {
      if constexpr (Cache > 0) __builtin_prefetch(line + s * length + kAhead, 0, 4 - Cache);
      ORIEL_UNROLL
      for (int i = 0; i < kLine; i += kLanes)
        sums[s] = hn::Or(sums[s], load(line + s * length + i));
    }
  }
  float total = 0;
  ORIEL_UNROLL
  for (const Vec& sum : sums) total += sum_of_lanes(sum);
  return total;
}

using Reader = float (*)(const float*, std::size_t);
constexpr Reader kReaders[] = {read_streams<1, 0>, read_streams<1, 1>, read_streams<1, 2>,
                               read_streams<2, 0>, read_streams<2, 1>, read_streams<2, 2>,
                               read_streams<4, 0>, read_streams<4, 1>, read_streams<4, 2>,
                               read_streams<8, 0>, read_streams<8, 1>, read_streams<8, 2>,
                               read_streams<1, 4>, read_streams<2, 4>, read_streams<4, 4>};

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oriel::cpu {
namespace {

// The pieces together are far larger than any cache. A piece's size is not a power of two, or the
// streams would share cache sets.
constexpr std::size_t kPieceFloats = 8 * 16 * 4099;
constexpr std::size_t kMostPieces = 512;

// Returns the best work per second over a few runs of `job`, which returns the work that it did.
template <typename Job>
double best_rate(int runs, const Job& job) {
  double best = 0;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    const double work = job();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, work / time.count());
  }
  return best;
}

double read_bandwidth(Isa isa, ThreadPool& pool) {
  const std::size_t fitting = available_memory() / 2 / (kPieceFloats * sizeof(float));
  const auto pieces = static_cast<int>(std::clamp<std::size_t>(fitting, 1, kMostPieces));
  const Buffer memory = allocate_host((pieces + 1) * kPieceFloats * sizeof(float));
  const auto piece = [&](int i) { return memory.as<float>().data + i * kPieceFloats; };
  pool.run(pieces, [&](int i, int /*thread*/) { std::fill_n(piece(i), kPieceFloats, 1.0F); });
  std::vector<float> results(pieces);
  double best = 0;
  for (const auto reader : *ORIEL_FOR_ISA(isa, kReaders)) {
    const auto pass = [&] {
      pool.run(pieces, [&](int i, int /*thread*/) { results[i] = reader(piece(i), kPieceFloats); });
      return static_cast<double>(pieces * kPieceFloats * sizeof(float));
    };
    best = std::max(best, best_rate(1, pass));
  }
  return best;
}

double multiply_add_peak(Isa isa, ThreadPool& pool, bool of_bytes = false) {
  constexpr int kRounds = 100'000;
  const auto probe = (*ORIEL_FOR_ISA(isa, kProbes))[of_bytes ? (has_dot_instruction(isa) ? 3 : 2)
                                                    : isa == Isa::kAvx512Bf16 ? 1
                                                                              : 0];
  std::vector<double> operations(std::size_t{64} * pool.threads());
  const auto tasks = static_cast<int>(operations.size());
  return best_rate(6, [&] {
    pool.run(tasks, [&](int task, int /*thread*/) {
      float seed = 1.0F / static_cast<float>(task + 3);
      operations[task] = probe(kRounds, &seed);
    });
    return operations.front() * tasks;
  });
}

class CpuDiagnostics final : public Diagnostics {
 public:
  CpuDiagnostics(Isa isa, std::shared_ptr<ThreadPool> pool) : isa_(isa), pool_(std::move(pool)) {}

  [[nodiscard]] std::string software() const override {
    return "compiler " __VERSION__ ", Highway " + std::to_string(HWY_MAJOR) + "." +
           std::to_string(HWY_MINOR) + "." + std::to_string(HWY_PATCH);
  }
  [[nodiscard]] SpeedLimits measure_limits() override {
    return {read_bandwidth(isa_, *pool_), multiply_add_peak(isa_, *pool_)};
  }

 private:
  Isa isa_;
  std::shared_ptr<ThreadPool> pool_;
};

}  // namespace

double integer_peak(Isa isa, ThreadPool& pool) {
  return multiply_add_peak(isa, pool, /*of_bytes=*/true);
}

std::unique_ptr<Diagnostics> make_diagnostics(Isa isa, std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<CpuDiagnostics>(isa, std::move(pool));
}

}  // namespace oriel::cpu
#endif
