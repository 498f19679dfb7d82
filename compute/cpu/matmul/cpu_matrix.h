// A weight matrix in the layout that its format's kernel reads. Dense layers and experts both
// multiply through this interface, one task's range of the outputs at a time.
//
// Outputs are grouped into panels of equal width. A kernel may need each row of activations to be
// prepared first: the integer kernel quantises it to 8 bits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "compute/cpu/runtime/isa.h"
#include "compute/cpu/runtime/memory.h"
#include "compute/cpu/runtime/thread_pool.h"
#include "compute/operations.h"
#include "config/error.h"

namespace oriel::cpu {

// Every kernel takes at least this many rows in one call.
inline constexpr int kMatmulBlockRows = 132;

// The scratch memory that a thread gives to any kernel.
inline constexpr int kKernelScratchFloats = 196 * 576;

// Rows of activations, each as CpuMatrix::prepare wrote it.
struct PreparedRows {
  std::byte* data = nullptr;
  std::size_t stride = 0;
  int rows = 0;

  [[nodiscard]] std::byte* row(int index) const { return data + index * stride; }
  [[nodiscard]] PreparedRows slice(Range part) const {
    return {row(part.begin), stride, part.size()};
  }
};

// What a kernel wants of the pieces into which a matmul is cut.
struct TaskSizes {
  int block_rows = kMatmulBlockRows;  // The most rows in one call.
  // Up to this many rows need not be prepared, since the kernel would rather do that itself.
  int unprepared_rows = 0;
};

class CpuMatrix : public Matrix {
 public:
  CpuMatrix(const MatrixSource& source, int panel_width)
      : Matrix(outputs_of(source), inputs_of(source)), panel_width_(panel_width) {}

  [[nodiscard]] int panel_width() const { return panel_width_; }
  [[nodiscard]] virtual int panels() const { return ceil_div(outputs(), panel_width_); }
  [[nodiscard]] virtual Range outputs_in(Range panels) const {
    return {panels.begin * panel_width_, std::min(panels.end * panel_width_, outputs())};
  }
  // Returns the first panel's weights. The other panels follow it, so a thread can prefetch them.
  [[nodiscard]] virtual std::span<const std::byte> first_panel() const = 0;
  [[nodiscard]] virtual TaskSizes task_sizes() const { return {}; }

  // Returns the bytes that `prepare` writes, or 0 if the kernel reads the activations as they are.
  [[nodiscard]] virtual std::size_t prepared_bytes() const { return 0; }
  virtual void prepare(const float* /*in*/, std::byte* /*row*/) const {}

  // Computes these outputs into the same columns of `out`, and perhaps the rest of their panels.
  virtual void multiply(Tensor in, PreparedRows prepared, Range outputs, Tensor out,
                        float* scratch) const = 0;

  // out = scale * (the weights of one output), added to what is there if `accumulate`.
  virtual void read_row(int /*output*/, float /*scale*/, bool /*accumulate*/,
                        float* /*out*/) const {
    expect(false, "a table of embeddings has a format that can be read by row");
  }

 protected:
  [[nodiscard]] Range panels_of(Range outputs) const {
    return {outputs.begin / panel_width_, ceil_div(outputs.end, panel_width_)};
  }

 private:
  int panel_width_;
};

// How the CPU keeps and multiplies the weights of a format. formats.cpp has the table of these.
struct MatrixKernels {
  // The result's `scratch` is the prepared_bytes of one row. This reads no weight.
  MatrixMemory (*memory)(Isa isa, const MatrixSource& source);
  std::unique_ptr<CpuMatrix> (*load)(Isa isa, const MatrixSource& source, WeightArena& arena,
                                     ThreadPool& pool);
  // Whether it writes past a matrix's last output, for which only experts leave room.
  bool experts_only = false;
};

template <typename Kind>
constexpr MatrixKernels kernels_of(bool experts_only = false) {
  return {Kind::memory,
          [](Isa isa, const MatrixSource& source, WeightArena& arena,
             ThreadPool& pool) -> std::unique_ptr<CpuMatrix> {
            return std::make_unique<Kind>(isa, source, arena, pool);
          },
          experts_only};
}

}  // namespace oriel::cpu
