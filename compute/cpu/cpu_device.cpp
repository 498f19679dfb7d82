#include "compute/cpu/cpu_device.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <typeinfo>

#include "compute/cpu/integer_matrix.h"
#include "compute/cpu/matmul_kernel.h"
#include "compute/cpu/memory.h"
#include "compute/cpu/read_ahead.h"
#include "compute/cpu/resources.h"
#include "compute/cpu/row_kernels.h"
#include "compute/cpu/sampler.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

// A matmul task has at least the smaller number of weights, to repay its hand-over. It has at most
// about the larger, so that a thread that is held up leaves the rest of its share to the others.
constexpr std::int64_t kFewestTaskWeights = 16 << 10;
constexpr std::int64_t kMostTaskWeights = 1 << 20;

// What a sine and a cosine cost, counted in elements of a simple pass.
constexpr int kAngleCost = 64;

// Into how many ranges of panels to cut each of a matmul's blocks of rows.
int column_parts(const PackedMatrix& matrix, int row_blocks, const ThreadPool& pool) {
  const std::int64_t weights = std::int64_t{matrix.outputs()} * matrix.inputs();
  const auto most = std::clamp<std::int64_t>(weights / kFewestTaskWeights, 1, matrix.panels());
  return pool.parts_for(row_blocks, weights / kMostTaskWeights + 1, static_cast<int>(most));
}

bool names_a_token(Token token, int vocabulary) {
  return raw(token) >= 0 && raw(token) < vocabulary;
}

class CpuDevice final : public Device {
 public:
  CpuDevice(Isa isa, std::shared_ptr<ThreadPool> pool)
      : isa_(isa),
        pool_(std::move(pool)),
        matmul_(matmul_kernel(isa)),
        rows_(row_kernels(isa)),
        sampler_(sampler(isa)),
        integers_(isa, *this, *pool_, order_),
        matmul_scratch_(pool_->threads(), kMatmulScratchFloats) {}

  [[nodiscard]] std::string description() const override {
    const int threads = pool_->threads();
    return "CPU (" + std::string(display_name(isa_)) + ", " + std::to_string(threads) +
           (threads == 1 ? " thread)" : " threads)");
  }
  [[nodiscard]] DType activation_type() const override { return DType::kF32; }
  [[nodiscard]] std::size_t free_memory() const override { return available_memory(); }

  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void upload(std::span<const std::byte> from, void* to) override {
    std::ranges::copy(from, static_cast<std::byte*>(to));
  }
  void download(const void* from, std::span<std::byte> to) override {
    std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
  }
  void fill(void* to, std::size_t bytes, std::byte value) override {
    std::fill_n(static_cast<std::byte*>(to), bytes, value);
  }
  [[nodiscard]] std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) override {
    if (has_integers(source)) return integers_.load(source, weights_);
    return std::make_unique<PackedMatrix>(source, matmul_.panel, weights_, *pool_);
  }

  void reserve(int /*rows*/, int /*sample_rows*/, int vocabulary) override {
    sampler_scratch_ = {pool_->threads(), sampler_scratch_floats(vocabulary)};
    vocabulary_ = vocabulary;
  }

  void embed(const Matrix& table, DeviceSpan<const std::int32_t> ids, float scale, bool accumulate,
             Tensor out) override {
    const auto* const integers = dynamic_cast<const IntegerMatrix*>(&table);
    expect(out.cols == table.inputs(), "an embedding fills its row");
    for (std::size_t i = 0; i < ids.size; ++i) {
      expect(names_a_token(Token{ids.data[i]}, table.outputs()), "an id is in its table");
    }
    // Each weight of a row lies in a different cache line.
    pool_->for_each_row(static_cast<int>(ids.size), std::int64_t{out.cols} * 16, [&](int row) {
      float* const to = row_of(out, row);
      if (integers != nullptr) return integers->read_row(ids.data[row], scale, accumulate, to);
      static_cast<const PackedMatrix&>(table).read_row(ids.data[row], scale, accumulate, to);
    });
  }

  void matmul(Tensor in, const Matrix& matrix, Tensor out) override {
    expect(in.cols == matrix.inputs() && out.cols == matrix.outputs() && in.rows == out.rows,
           "a matmul's shapes agree");
    if (typeid(matrix) == typeid(IntegerMatrix)) {
      return integers_.multiply(in, static_cast<const IntegerMatrix&>(matrix), out);
    }
    const auto& packed = static_cast<const PackedMatrix&>(matrix);
    const int blocks = ceil_div(in.rows, kMatmulBlockRows);
    const int parts = column_parts(packed, blocks, *pool_);
    const WeightReading next =
        order_.advance({packed.panel(0), packed.panel_bytes(), packed.panels(), parts});
    pool_->run(blocks * parts, [&](int task, int thread) {
      if (blocks == 1) pool_->read_ahead(thread, next.first_of(thread));
      const Range rows = even_part(in.rows, blocks, task % blocks);
      matmul_.multiply(in.slice_rows(rows.begin, rows.size()), packed,
                       even_part(packed.panels(), parts, task / blocks),
                       out.slice_rows(rows.begin, rows.size()), matmul_scratch_.of(thread));
    });
  }

  void norm(Tensor in, const Norm& norm, Tensor out) override {
    pool_->for_each_row(in.rows, in.cols, [&](int row) {
      rows_.norm(row_of(in, row), in.cols, norm, row_of(out, row));
    });
  }

  void add_norm(Tensor residual, Tensor delta, const Norm& norm, Tensor out) override {
    pool_->for_each_row(residual.rows, residual.cols, [&](int row) {
      rows_.add(row_of(delta, row), residual.cols, row_of(residual, row));
      rows_.norm(row_of(residual, row), residual.cols, norm, row_of(out, row));
    });
  }

  void activate(Activation f, Tensor in, Tensor out) override {
    const bool gated = in.cols == 2 * out.cols;
    pool_->for_each_row(in.rows, in.cols, [&](int row) {
      const float* const x = row_of(in, row);
      rows_.activate(f, x, gated ? x + out.cols : nullptr, out.cols, row_of(out, row));
    });
  }

  void scaled_sum(float a, Tensor x, float b, Tensor y, Tensor out) override {
    pool_->for_each_row(out.rows, out.cols, [&](int row) {
      rows_.scaled_sum(a, row_of(x, row), b, row_of(y, row), out.cols, row_of(out, row));
    });
  }

  void sigmoid_gate(Tensor gates, Tensor values) override {
    pool_->for_each_row(values.rows, values.cols, [&](int row) {
      rows_.sigmoid_gate(row_of(gates, row), gates.cols == 1, values.cols, row_of(values, row));
    });
  }

  void rotary_table(DeviceSpan<const std::int32_t> positions, DeviceSpan<const float> frequencies,
                    float scale, Tensor out) override {
    const auto pairs = static_cast<int>(frequencies.size);
    pool_->for_each_row(static_cast<int>(positions.size), pairs * kAngleCost, [&](int row) {
      float* const table = row_of(out, row);
      for (int j = 0; j < pairs; ++j) {
        const float angle = static_cast<float>(positions.data[row]) * frequencies.data[j];
        table[j] = scale * std::cos(angle);
        table[pairs + j] = scale * std::sin(angle);
      }
    });
  }

  void gather_rows(Tensor in, DeviceSpan<const std::int32_t> rows, Tensor out) override {
    for (int i = 0; i < static_cast<int>(rows.size); ++i) {
      std::memmove(row_of(out, i), row_of(in, rows.data[i]), in.cols * sizeof(float));
    }
  }

  void soft_cap(Tensor logits, float cap) override {
    pool_->for_each_row(logits.rows, logits.cols,
                        [&](int row) { rows_.soft_cap(row_of(logits, row), logits.cols, cap); });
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
    pool_->run(static_cast<int>(rows.size()), [&](int row, int thread) {
      const std::span<const float> values(row_of(logits, row), logits.cols);
      out[row] = sampler_(values, rows[row], sampler_scratch_.of(thread));
    });
  }

 private:
  Isa isa_;
  std::shared_ptr<ThreadPool> pool_;
  const MatmulKernel& matmul_;
  const RowKernels& rows_;
  Sampler sampler_;
  ReadingOrder order_;
  IntegerProducts integers_;
  WeightArena weights_;
  PerThread<float> matmul_scratch_;
  PerThread<float> sampler_scratch_;
  int vocabulary_ = 0;
};

}  // namespace

std::unique_ptr<Device> make_device(Isa isa, std::shared_ptr<ThreadPool> pool) {
  return std::make_unique<CpuDevice>(isa, std::move(pool));
}

}  // namespace oriel::cpu
