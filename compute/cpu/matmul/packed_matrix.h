// A matrix of floats in the order in which the matmul kernel reads it.
//
// Outputs are grouped into panels a few vectors wide. A panel is [depth][width]: for each input,
// the weights of its outputs side by side. Outputs and inputs past the matrix's edge are zero.
// For bf16 dot products it is [depth / 2][width][2] instead.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "compute/cpu/matmul/cpu_matrix.h"

namespace oriel::cpu {

// A panel's depth is a multiple of this many inputs: one cache line of activations.
inline constexpr int kDepthStep = 16;

struct PanelShape {
  int lanes = 0;       // In a vector.
  int width = 0;       // An even number of vectors.
  bool pairs = false;  // Whether bf16 weights are paired for dot products.
};

struct MatmulKernel;

class PackedMatrix final : public CpuMatrix {
 public:
  PackedMatrix(Isa isa, const MatrixSource& source, WeightArena& arena, ThreadPool& pool);
  static MatrixMemory memory(Isa isa, const MatrixSource& source);

  [[nodiscard]] std::span<const std::byte> first_panel() const override {
    return {panel(0), panel_bytes()};
  }
  [[nodiscard]] TaskSizes task_sizes() const override;
  [[nodiscard]] std::size_t prepared_bytes() const override;
  void prepare(const float* in, std::byte* row) const override;
  void multiply(Tensor in, PreparedRows prepared, Range outputs, Tensor out,
                float* scratch) const override;
  void read_row(int output, float scale, bool accumulate, float* out) const override;

  // The checkpoint's type, or bf16 for a format that is decoded, or fp32 if the parts differ.
  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] bool paired() const { return shape_.pairs && type_ == DType::kBF16; }
  [[nodiscard]] int depth() const { return round_up(inputs(), kDepthStep); }
  [[nodiscard]] std::size_t panel_bytes() const { return size_of(type_) * shape_.width * depth(); }
  [[nodiscard]] const std::byte* panel(int index) const {
    return weights_.get() + index * panel_bytes();
  }

  // Returns the FP8 scales of a panel's outputs at one input. They hold for its whole kDepthStep.
  [[nodiscard]] const float* scales(int panel, int input) const {
    return scales_.data() + scales_at(panel, input);
  }

  // Padded to whole panels, or null if there is none.
  [[nodiscard]] const float* bias() const { return bias_.empty() ? nullptr : bias_.data(); }

 private:
  [[nodiscard]] int slot_of(int output) const;
  [[nodiscard]] std::size_t scales_at(int panel, int input) const {
    const std::size_t runs = ceil_div(depth(), scale_run_);
    return (panel * runs + input / scale_run_) * shape_.width;
  }
  // A weight lies at start_of(its output) + offset_of(its input).
  [[nodiscard]] std::byte* start_of(int output) const;
  [[nodiscard]] std::size_t offset_of(int input) const;
  // Each packs the part's outputs [first, first + count) into one panel, starting at `output`.
  void copy_outputs(const HostTensor& part, bool transposed, int first, int count, int output);
  void decode_outputs(const MatrixSource& source, const HostTensor& part, int first, int count,
                      int output);
  void pack_scales(const MatrixSource& source);

  const MatmulKernel& kernel_;
  PanelShape shape_;
  DType type_;
  std::shared_ptr<std::byte> weights_;
  std::vector<float> bias_;
  int scale_run_ = 0;  // Inputs that share a scale.
  std::vector<float> scales_;
};

}  // namespace oriel::cpu
