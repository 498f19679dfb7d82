// An MXFP4 matrix, still packed, in the order in which its kernel reads it.
//
// Outputs are grouped into panels of four vectors. A panel is a sequence of runs of 32 inputs, and
// a run is its codes and then one scale byte for each output. The codes are
// [16 / unit][width][unit] bytes. Outputs past the matrix's edge are zero.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "compute/cpu/matmul/cpu_matrix.h"
#include "weights/formats/mxfp4.h"

namespace oriel::cpu {

inline constexpr int kMxfp4PanelVectors = 4;
inline constexpr int kMxfp4CodeBytes = kMxfp4Run / 2;  // Of one output's run.

// How the kernel turns codes into numbers, which decides how one output's codes are cut into units.
enum class Mxfp4Lookup {
  kWords,  // Units of 4 bytes, as the checkpoint has them, one for each lane.
  kPairs,  // The same, with the even inputs' codes in a unit's low half and the odd ones' in its
           // high.
  kBytes,  // Units of 2 bytes, ordered for the byte shuffles that work within 128 bits.
};

struct Mxfp4Layout {
  int lanes = 0;
  Mxfp4Lookup lookup = Mxfp4Lookup::kWords;

  [[nodiscard]] constexpr int width() const { return kMxfp4PanelVectors * lanes; }
  [[nodiscard]] constexpr std::size_t run_bytes() const {
    return static_cast<std::size_t>(width()) * (kMxfp4CodeBytes + 1);
  }
};

struct ExpertKernels;

class Mxfp4Matrix final : public CpuMatrix {
 public:
  Mxfp4Matrix(Isa isa, const MatrixSource& source, WeightArena& arena, ThreadPool& pool);
  static MatrixMemory memory(Isa isa, const MatrixSource& source);

  [[nodiscard]] std::span<const std::byte> first_panel() const override {
    return {panel(0), panel_bytes()};
  }
  [[nodiscard]] std::size_t prepared_bytes() const override;
  void prepare(const float* in, std::byte* row) const override;
  // It writes whole panels, also past the matrix's edge.
  void multiply(Tensor in, PreparedRows prepared, Range outputs, Tensor out,
                float* scratch) const override;

  [[nodiscard]] int runs() const { return inputs() / kMxfp4Run; }
  [[nodiscard]] std::size_t panel_bytes() const { return runs() * layout_.run_bytes(); }
  [[nodiscard]] const std::byte* panel(int index) const {
    return weights_.get() + index * panel_bytes();
  }

  // Padded to whole panels, and zero if the checkpoint has none.
  [[nodiscard]] const float* bias() const { return bias_.data(); }

 private:
  void pack_outputs(const HostTensor& part, int first_row, int count, int output);

  const ExpertKernels& kernels_;
  void (*round_to_pairs_)(const float* in, int count, float* pairs);  // Null for fp32 products.
  Mxfp4Layout layout_;
  std::shared_ptr<std::byte> weights_;
  std::vector<float> bias_;
};

}  // namespace oriel::cpu
