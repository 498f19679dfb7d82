#include "compute/cuda/card_matrix.h"

#include <algorithm>

#include "compute/cuda/card.h"
#include "compute/cuda/row_kernels.h"
#include "compute/cuda/weight_packing.h"
#include "compute/integer_rows.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

constexpr int kStagingRows = 512;

// Cuts a source where its parts' format or order of inputs changes.
std::vector<MatrixSource> split_by_format(MatrixSource rest) {
  std::vector<MatrixSource> sections;
  while (!rest.parts.empty()) {
    const auto differs = [&](const HostTensor& part) {
      const HostTensor& first = rest.parts.front();
      return format_for(part.type, part.integers) != format_for(first.type, first.integers) ||
             group_shift_for(part.integers) != group_shift_for(first.integers) ||
             !std::ranges::equal(input_order(part), input_order(first));
    };
    MatrixSource& section = sections.emplace_back(rest);
    section.parts = {rest.parts.begin(), std::ranges::find_if(rest.parts, differs)};
    section.bias = rest.bias.first(rest.bias.empty() ? 0 : outputs_of(section));
    rest.parts = rest.parts.subspan(section.parts.size());
    rest.bias = rest.bias.subspan(section.bias.size());
  }
  return sections;
}

}  // namespace

CardMatrix::CardMatrix(Stream& stream, const MatrixSource& source, DType type)
    : Matrix(outputs_of(source), inputs_of(source)), type_(type) {
  expect(source.bias.empty() || std::ssize(source.bias) == outputs(), "each output has a bias");
  const std::vector<MatrixSource> sources = split_by_format(source);
  Offsets offsets;
  int first = 0;
  for (const MatrixSource& section : sources) {
    const HostTensor& part = section.parts.front();
    expect(part.integers.bits % 4 == 0, "a card's integers have 4 or 8 bits");
    const WeightLayout layout = place_matrix(offsets, part.type, part.integers, outputs_of(section),
                                             codes_in_row(source, part), !source.bias.empty());
    const std::size_t order_bytes = input_order(part).size_bytes();
    sections_.push_back(
        {first, layout, order_bytes > 0 ? std::optional(offsets.take(order_bytes)) : std::nullopt});
    first += outputs_of(section);
  }
  memory_ = allocate_on_card(offsets.end());

  WeightPacker packer(stream, type);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    packer.pack({.matrix = sources[i]}, sections_[i].layout, memory());
    if (const auto at = sections_[i].order_at) {
      stream.upload(std::as_bytes(input_order(sources[i].parts.front())), memory() + *at);
    }
  }
  packer.finish();
}

Tensor CardMatrix::weights(const Section& section) const {
  const WeightLayout& layout = section.layout;
  expect(layout.format == WeightFormat::kPlain, "weights that are read by row are plain");
  return {memory() + layout.weights_at, type_, layout.outputs, layout.inputs, layout.stride()};
}

DenseProducts::DenseProducts(const Card& card, Stream& stream, DType type, bool deterministic)
    : card_(card),
      stream_(stream),
      type_(type),
      planner_(card, type, deterministic),
      blas_(card, stream) {}

std::unique_ptr<Matrix> DenseProducts::load(const MatrixSource& source) {
  auto matrix = std::make_unique<CardMatrix>(stream_, source, type_);
  for (const CardMatrix::Section& section : matrix->sections()) {
    const std::size_t bytes = planner_.partial_sums_bytes(section.layout);
    if (bytes > partial_sums_.bytes()) partial_sums_ = allocate_on_card(bytes);
    const std::size_t staged = size_of(type_) * kStagingRows * section.layout.stride();
    if (section.is_staged() && staged > staging_.bytes()) staging_ = allocate_on_card(staged);
  }
  return matrix;
}

void DenseProducts::embed(const CardMatrix& table, const std::int32_t* ids, float scale,
                          bool accumulate, Tensor out) {
  const CardMatrix::Section& all = table.sections().front();
  expect(table.sections().size() == 1 && !all.order_at, "a table has one format, and is in order");
  if (is_integer(all.layout.format)) {
    embed_integer_rows(stream_, table.memory(), all.layout, type_, ids, scale, accumulate, out);
  } else {
    embed_rows(stream_, table.weights(all), ids, scale, accumulate, out);
  }
}

void DenseProducts::multiply(Tensor in, const CardMatrix& matrix, Tensor out) {
  expect(in.type == type_ && in.cols == matrix.inputs() && out.cols == matrix.outputs() &&
             out.rows == in.rows,
         "a product's shapes agree");
  for (const CardMatrix::Section& section : matrix.sections()) {
    const WeightLayout& layout = section.layout;
    const Tensor columns = out.slice_cols(section.first_output, layout.outputs);
    if (!planner_.wants_cublas(layout, in.rows)) {
      multiply_section(in, matrix, section, {}, columns);
      continue;
    }
    // With the bias in place first, the sum is rounded only once.
    const Tensor bias{matrix.memory() + layout.bias_at, DType::kF32, in.rows, layout.outputs, 0};
    if (layout.has_bias) convert(stream_, bias, columns);
    stream_.note_launch("cuBLAS");
    blas_.multiply(in, matrix.weights(section), layout.has_bias, columns);
  }
}

void DenseProducts::multiply(Activation f, Tensor in, const CardMatrix& matrix, Tensor product,
                             Tensor out) {
  const WeightLayout& layout = matrix.sections().front().layout;
  if (matrix.sections().size() > 1 || layout.outputs != 2 * out.cols ||
      planner_.wants_cublas(layout, in.rows)) {
    multiply(in, matrix, product);
    activate(stream_, f, product, out);
    return;
  }
  expect(in.type == type_ && in.cols == matrix.inputs() && out.rows == in.rows,
         "a product's shapes agree");
  multiply_section(in, matrix, matrix.sections().front(), {.gated = true, .activation = f}, out);
}

void DenseProducts::multiply_section(Tensor in, const CardMatrix& matrix,
                                     const CardMatrix::Section& section, Gating gating,
                                     Tensor out) {
  const WeightLayout& layout = section.layout;
  const auto* const order =
      section.order_at ? reinterpret_cast<const std::int32_t*>(matrix.memory() + *section.order_at)
                       : nullptr;
  const int step = section.is_staged() ? kStagingRows : in.rows;
  for (int first = 0; first < in.rows; first += step) {
    const int count = std::min(step, in.rows - first);
    Tensor rows = in.slice_rows(first, count);
    if (section.is_staged()) {
      const Tensor staged{staging_.data(), type_, count, layout.stride(), layout.stride()};
      gather_columns(stream_, rows, {order, layout.inputs}, staged);
      rows = staged;
    }
    expect(is_in_chunks(rows), "a product's rows are aligned to 16 bytes");
    ProductPlan plan = planner_.dense(layout, count);
    plan.partial_sums = partial_sums_.as<float>().data;
    cuda::multiply(stream_, card_,
                   {.memory = matrix.memory(),
                    .matrix = layout,
                    .gating = gating,
                    .in = rows,
                    .out = out.slice_rows(first, count)},
                   plan);
  }
}

}  // namespace oriel::cuda
