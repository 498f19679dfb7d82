// A weight matrix on the card: row-major [outputs, inputs], in the activation type.
#pragma once

#include "compute/cuda/stream.h"
#include "compute/device.h"

namespace oriel::cuda {

class CardMatrix final : public Matrix {
 public:
  CardMatrix(Stream& stream, const MatrixSource& source, DType type);

  [[nodiscard]] Tensor weights() const {
    return {weights_.data(), type_, outputs(), inputs(), inputs()};
  }

  [[nodiscard]] bool has_bias() const { return bias_.bytes() > 0; }
  // The bias, repeated for each of `rows` rows.
  [[nodiscard]] Tensor bias(int rows) const {
    return {bias_.data(), DType::kF32, rows, outputs(), 0};
  }

 private:
  DType type_;
  Buffer weights_;
  Buffer bias_;
};

}  // namespace oriel::cuda
