// A matrix with integer weights. Neighbouring parts of one format make a section, for which each
// row of activations is quantised once.
#pragma once

#include <vector>

#include "compute/cpu/matmul/cpu_matrix.h"
#include "compute/cpu/matmul/integer_kernel.h"

namespace oriel::cpu {

class IntegerMatrix final : public CpuMatrix {
 public:
  IntegerMatrix(Isa isa, const MatrixSource& source, WeightArena& arena, ThreadPool& pool);
  static MatrixMemory memory(Isa isa, const MatrixSource& source);

  // Each section starts a new panel.
  [[nodiscard]] int panels() const override { return panels_; }
  [[nodiscard]] Range outputs_in(Range panels) const override;
  // Only the first section's panels follow this one. They are most of the matrix, and a wrong
  // prefetch is harmless.
  [[nodiscard]] std::span<const std::byte> first_panel() const override;
  [[nodiscard]] TaskSizes task_sizes() const override { return {kIntegerBlockRows}; }

  [[nodiscard]] std::size_t prepared_bytes() const override;
  void prepare(const float* in, std::byte* row) const override;
  void multiply(Tensor in, PreparedRows prepared, Range outputs, Tensor out,
                float* scratch) const override;

  void read_row(int output, float scale, bool accumulate, float* out) const override;
  [[nodiscard]] std::vector<float> output_sizes() const override;

 private:
  struct Section {
    int first_output;
    int first_panel;
    std::size_t row_at;  // Where its activations begin in a prepared row.
    IntegerSection weights;
  };

  const IntegerKernel& kernel_;
  std::vector<Section> sections_;
  int panels_ = 0;
  std::size_t row_bytes_ = 0;
};

}  // namespace oriel::cpu
