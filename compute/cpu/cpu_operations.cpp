#include "compute/cpu/cpu_operations.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "compute/cpu/experts/expert_choice.h"
#include "compute/cpu/matmul/dense_matmul.h"
#include "compute/cpu/rows/low_rank.h"
#include "compute/cpu/rows/row_kernels.h"

namespace oriel::cpu {
namespace {

// A sine and a cosine cost about as much as this many elements of an elementwise operation.
constexpr int kAngleCost = 64;

class CpuOperations final : public Operations {
 public:
  CpuOperations(Isa isa, ThreadPool& pool)
      : isa_(isa), pool_(pool), rows_(row_kernels(isa)), dense_(isa, pool) {}

  void upload(std::span<const std::byte> from, void* to) override {
    std::ranges::copy(from, static_cast<std::byte*>(to));
  }
  void download(const void* from, std::span<std::byte> to) override {
    std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
  }
  void fill(void* to, std::size_t bytes, std::byte value) override {
    std::fill_n(static_cast<std::byte*>(to), bytes, value);
  }

  [[nodiscard]] MatrixMemory matrix_memory(const MatrixSource& source,
                                           int max_rows) const override {
    return dense_.memory(source, max_rows);
  }
  [[nodiscard]] std::unique_ptr<Matrix> load_matrix(const MatrixSource& source) override {
    return dense_.load(source);
  }
  void embed(const Matrix& table, DeviceSpan<const std::int32_t> ids, float scale, bool accumulate,
             Tensor out) override {
    dense_.embed(table, ids, scale, accumulate, out);
  }
  void matmul(Tensor in, const Matrix& matrix, Tensor out) override {
    dense_.multiply(in, matrix, out);
  }
  void activated_matmul(Activation f, Tensor in, const Matrix& matrix, Tensor product,
                        Tensor out) override {
    if (!dense_.multiply_and_activate(f, in, matrix, product, out))
      Operations::activated_matmul(f, in, matrix, product, out);
  }
  void matmul_by_head(Tensor in, const Matrix& matrix, int period, Tensor out) override {
    dense_.multiply_by_head(in, matrix, period, out);
  }

  void add_low_rank(Tensor in, const LowRank& updates, DeviceSpan<const std::int32_t> adapters,
                    Tensor terms, Tensor out) override {
    cpu::add_low_rank(isa_, pool_, in, updates, adapters.data, terms, out);
  }

  void norm(Tensor in, const Norm& norm, Tensor out) override {
    const int size = in.cols / norm.groups;
    pool_.for_each_row(in.rows, in.cols, [&](int row) {
      Norm own = norm;
      for (int first = 0; first < in.cols; first += size) {
        if (norm.groups > 1) own.weight = norm.weight.subspan(first, size);
        rows_.norm(row_of(in, row) + first, size, own, row_of(out, row) + first);
      }
    });
  }

  void add_norm(Tensor residual, Tensor delta, const Norm& norm, Tensor out) override {
    pool_.for_each_row(residual.rows, residual.cols, [&](int row) {
      rows_.add(row_of(delta, row), residual.cols, row_of(residual, row));
      rows_.norm(row_of(residual, row), residual.cols, norm, row_of(out, row));
    });
  }

  void activate(Activation f, Tensor in, Tensor out) override {
    const bool gated = in.cols == 2 * out.cols;
    pool_.for_each_row(in.rows, in.cols, [&](int row) {
      const float* const x = row_of(in, row);
      rows_.activate(f, x, gated ? x + out.cols : nullptr, out.cols, row_of(out, row));
    });
  }

  void scaled_sum(float a, Tensor x, float b, Tensor y, Tensor out) override {
    pool_.for_each_row(out.rows, out.cols, [&](int row) {
      rows_.scaled_sum(a, row_of(x, row), b, row_of(y, row), out.cols, row_of(out, row));
    });
  }

  void clamp(float least, float most, Tensor values) override {
    pool_.for_each_row(values.rows, values.cols, [&](int row) {
      for (float& x : std::span(row_of(values, row), values.cols)) x = std::clamp(x, least, most);
    });
  }

  void gate(Gate f, Tensor gates, Tensor values) override {
    const bool by_value = gates.cols == values.cols;
    const int run = by_value ? values.cols : values.cols / gates.cols;
    pool_.for_each_row(values.rows, values.cols, [&](int row) {
      for (int i = 0; i * run < values.cols; ++i) {
        rows_.gate(f, row_of(gates, row) + i, !by_value, run, row_of(values, row) + i * run);
      }
    });
  }

  void scale_by_position(DeviceSpan<const std::int32_t> positions, float growth, int period,
                         Tensor values) override {
    pool_.for_each_row(values.rows, values.cols, [&](int row) {
      const int periods = positions.data[row] / period;
      const float factor = 1 + growth * std::log1p(static_cast<float>(periods));
      rows_.gate(Gate::kPlain, &factor, true, values.cols, row_of(values, row));
    });
  }

  void keep_best_experts(const ExpertChoice& choice, Tensor logits) override {
    pool_.for_each_row(logits.rows, std::int64_t{logits.cols} * kAngleCost, [&](int row) {
      cpu::keep_best_experts(choice, std::span(row_of(logits, row), logits.cols));
    });
  }

  void mix_streams(Tensor gates, Tensor streams, Tensor out) override {
    pool_.for_each_row(out.rows, streams.cols, [&](int row) {
      std::fill_n(row_of(out, row), out.cols, 0.0F);
      for (int first = 0; first < streams.cols; first += out.cols) {
        rows_.add_gated(row_of(gates, row) + first, row_of(streams, row) + first, out.cols,
                        row_of(out, row));
      }
    });
  }

  void add_to_streams(Tensor term, Tensor gates, float scale, bool accumulate,
                      Tensor streams) override {
    pool_.for_each_row(term.rows, streams.cols, [&](int row) {
      if (!accumulate) std::fill_n(row_of(streams, row), streams.cols, 0.0F);
      for (int s = 0; s < gates.cols; ++s) {
        float* const stream = row_of(streams, row) + s * term.cols;
        rows_.scaled_sum(scale * logistic(row_of(gates, row)[s]), row_of(term, row), 1, stream,
                         term.cols, stream);
      }
    });
  }

  void match_streams(Tensor keys, Tensor queries, Tensor out) override {
    const int width = keys.cols / out.cols;
    pool_.for_each_row(out.rows, std::int64_t{4} * keys.cols, [&](int row) {
      for (int s = 0; s < out.cols; ++s) {
        const float* const key = row_of(keys, row) + s * width;
        const float match =
            std::inner_product(key, key + width, row_of(queries, row) + s * width, 0.0F) /
            std::sqrt(static_cast<float>(width));
        const float root = std::sqrt(std::max(std::abs(match), kLeastStreamMatch));
        row_of(out, row)[s] = match == 0 ? 0 : std::copysign(root, match);
      }
    });
  }

  void rotary_table(DeviceSpan<const std::int32_t> positions, DeviceSpan<const float> frequencies,
                    float scale, int lag, Tensor out) override {
    const auto pairs = static_cast<int>(frequencies.size);
    pool_.for_each_row(static_cast<int>(positions.size), pairs * kAngleCost, [&](int row) {
      float* const table = row_of(out, row);
      for (int j = 0; j < pairs; ++j) {
        const float angle = static_cast<float>(positions.data[row] - lag) * frequencies.data[j];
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

  void gather_columns(Tensor in, DeviceSpan<const std::int32_t> cols, Tensor out) override {
    pool_.for_each_row(out.rows, out.cols, [&](int row) {
      const float* const from = row_of(in, row);
      std::transform(cols.data, cols.data + cols.size, row_of(out, row),
                     [&](int col) { return from[col]; });
    });
  }

  void soft_cap(Tensor logits, float cap) override {
    pool_.for_each_row(logits.rows, logits.cols,
                       [&](int row) { rows_.soft_cap(row_of(logits, row), logits.cols, cap); });
  }

 private:
  Isa isa_;
  ThreadPool& pool_;
  const RowKernels& rows_;
  DenseMatmul dense_;
};

}  // namespace

std::unique_ptr<Operations> make_operations(Isa isa, ThreadPool& pool) {
  return std::make_unique<CpuOperations>(isa, pool);
}

}  // namespace oriel::cpu
