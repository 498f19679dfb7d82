// Loads dense layers' weights, and runs their matmuls on all of the thread pool's threads.
#pragma once

#include <memory>
#include <vector>

#include "compute/cpu/matmul/cpu_matrix.h"
#include "compute/cpu/matmul/read_ahead.h"

namespace oriel::cpu {

class DenseMatmul {
 public:
  DenseMatmul(Isa isa, ThreadPool& pool)
      : isa_(isa), pool_(pool), scratch_(pool.threads(), kKernelScratchFloats) {}

  // These are as in Operations, and take only matrices that `load` made.
  [[nodiscard]] MatrixMemory memory(const MatrixSource& source, int max_rows) const;
  [[nodiscard]] std::unique_ptr<Matrix> load(const MatrixSource& source);
  void embed(const Matrix& table, DeviceSpan<const std::int32_t> ids, float scale, bool accumulate,
             Tensor out);
  void multiply(Tensor in, const Matrix& matrix, Tensor out);
  void multiply_by_head(Tensor in, const Matrix& matrix, int period, Tensor out);
  // Each task activates the outputs that it has just computed. If the gates and the ups are not
  // whole panels of one kernel, it does nothing and returns false.
  [[nodiscard]] bool multiply_and_activate(Activation f, Tensor in, const Matrix& matrix,
                                           Tensor product, Tensor out);

 private:
  // One call's worth of a matmul.
  struct Piece {
    Range rows;
    Range panels;
    PreparedRows prepared;
    float* scratch = nullptr;
  };

  // Prepares the rows, and calls body(piece) on the pool's threads. With two halves, the pieces
  // cover the first half of the panels, and the body does the same part of the second.
  template <typename Body>
  void for_each_piece(Tensor in, const CpuMatrix& matrix, int halves, const Body& body);

  Isa isa_;
  ThreadPool& pool_;
  WeightArena weights_{WeightArena::Readers::kByShare};
  ReadingOrder order_;
  Buffer prepared_;
  PerThread<float> scratch_;
};

}  // namespace oriel::cpu
