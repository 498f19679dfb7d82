#include "compute/cpu/cpu_device.h"

#include <string>
#include <utility>

#include "compute/cpu/cpu_operations.h"
#include "compute/cpu/matmul/formats.h"
#include "compute/cpu/rows/row_kernels.h"
#include "compute/cpu/runtime/host_memory.h"
#include "compute/cpu/sampling/sampler.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

bool names_a_token(Token token, int vocabulary) {
  return raw(token) >= 0 && raw(token) < vocabulary;
}

class CpuSampling final : public Sampling {
 public:
  CpuSampling(Isa isa, ThreadPool& pool) : pool_(pool), sampler_(sampler(isa)) {}

  void reserve(int /*rows*/, int /*sample_rows*/, int vocabulary) override {
    scratch_ = {pool_.threads(), sampler_scratch_floats(vocabulary)};
    vocabulary_ = vocabulary;
  }

  void sample(Tensor logits, std::span<const SampleRow> rows, std::span<ScoredToken> out) override {
    expect(logits.cols <= vocabulary_, "the sampler's memory is reserved");
    for (const SampleRow& row : rows) {
      expect(row.given == kNoToken || names_a_token(row.given, logits.cols),
             "a scored token is in the vocabulary");
      for (const LogitAdjustment& adjustment : row.adjustments) {
        expect(names_a_token(adjustment.token, logits.cols),
               "an adjusted token is in the vocabulary");
      }
    }
    pool_.run(static_cast<int>(rows.size()), [&](int row, int thread) {
      const std::span<const float> values(row_of(logits, row), logits.cols);
      out[row] = sampler_(values, rows[row], scratch_.of(thread));
    });
  }

 private:
  ThreadPool& pool_;
  Sampler sampler_;
  PerThread<float> scratch_;
  int vocabulary_ = 0;
};

DeviceTraits cpu_traits(Isa isa, int threads) {
  return {.description = "CPU (" + std::string(display_name(isa)) + ", " + std::to_string(threads) +
                         (threads == 1 ? " thread)" : " threads)"),
          .weight_formats = packed_formats()};
}

class CpuDevice final : public Device {
 public:
  CpuDevice(Isa isa, std::shared_ptr<ThreadPool> pool)
      : Device(cpu_traits(isa, pool->threads())),
        pool_(std::move(pool)),
        operations_(make_operations(isa, *pool_)),
        sampling_(isa, *pool_) {}

  [[nodiscard]] DeviceMemory& memory() override { return *memory_; }
  [[nodiscard]] Operations& ops() override { return *operations_; }
  [[nodiscard]] Sampling& sampling() override { return sampling_; }

 private:
  std::shared_ptr<ThreadPool> pool_;
  std::unique_ptr<DeviceMemory> memory_ = make_host_memory();
  std::unique_ptr<Operations> operations_;
  CpuSampling sampling_;
};

}  // namespace

std::unique_ptr<Device> make_device(Isa isa, std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<CpuDevice>(isa, std::move(pool));
}

}  // namespace oriel::cpu
