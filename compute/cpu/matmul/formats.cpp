#include "compute/cpu/matmul/formats.h"

#include <array>

#include "compute/cpu/matmul/integer_matrix.h"
#include "compute/cpu/matmul/mxfp4_matrix.h"
#include "compute/cpu/matmul/packed_matrix.h"

namespace oriel::cpu {
namespace {

constexpr MatrixKernels kFloatKernels = kernels_of<PackedMatrix>();
constexpr MatrixKernels kIntegerKernels = kernels_of<IntegerMatrix>();
constexpr MatrixKernels kMxfp4Kernels = kernels_of<Mxfp4Matrix>(/*experts_only=*/true);

struct FormatRow {
  const WeightFormat* format;
  const MatrixKernels* kernels;
};

constexpr std::array kFormatTable{
    FormatRow{&kFloatWeights, &kFloatKernels},     FormatRow{&kFp8Weights, &kFloatKernels},
    FormatRow{&kIntegerWeights, &kIntegerKernels}, FormatRow{&kQuantizedWeights, &kIntegerKernels},
    FormatRow{&kMxfp4Weights, &kMxfp4Kernels},
};

}  // namespace

std::vector<const WeightFormat*> packed_formats() {
  std::vector<const WeightFormat*> formats(kFormatTable.size());
  std::ranges::transform(kFormatTable, formats.begin(), &FormatRow::format);
  return formats;
}

const MatrixKernels& expert_matrix_kernels(const WeightType& type) {
  const auto* const row = std::ranges::find(kFormatTable, type.format, &FormatRow::format);
  return row != kFormatTable.end() ? *row->kernels : kFloatKernels;
}

const MatrixKernels& dense_kernels(const WeightType& type) {
  const MatrixKernels& kernels = expert_matrix_kernels(type);
  return kernels.experts_only ? kFloatKernels : kernels;
}

}  // namespace oriel::cpu
