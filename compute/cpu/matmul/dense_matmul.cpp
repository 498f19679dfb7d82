#include "compute/cpu/matmul/dense_matmul.h"

#include <algorithm>

#include "compute/cpu/matmul/formats.h"
#include "compute/cpu/rows/row_kernels.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

// Activations are prepared this many rows at a time, which bounds their memory.
constexpr int kPreparedRows = 720;

// A call covers at most this many outputs, so that its sums stay in a near cache.
constexpr int kStripOutputs = 1024;
// A kernel that packs a tall block's rows at each call needs this many outputs to repay that.
constexpr int kOutputsThatRepayRows = 384;
// The widest tiles take a tall block's panels in pairs, up to this many outputs.
constexpr int kTallTileOutputs = 64;

// A dense matrix has more than one section only if its stacked tensors need different kernels.
struct DenseMatrix final : Matrix {
  using Matrix::Matrix;

  [[nodiscard]] std::vector<float> output_sizes() const override {
    return sections.size() == 1 ? sections.front()->output_sizes() : std::vector<float>{};
  }

  std::vector<std::unique_ptr<CpuMatrix>> sections;
};

bool is_decoded(const HostTensor& part) {
  return std::ranges::count(packed_formats(), part.type.format) == 0;
}

// Decoded parts stay apart from floats, since floats of two types would all be widened to fp32.
std::vector<MatrixSource> split_by_kernels(const MatrixSource& source) {
  return split_source(source, [](const HostTensor& a, const HostTensor& b) {
    return &dense_kernels(a.type) == &dense_kernels(b.type) && is_decoded(a) == is_decoded(b);
  });
}

Tensor rows_in(Tensor all, Range rows) { return all.slice_rows(rows.begin, rows.size()); }

}  // namespace

MatrixMemory DenseMatmul::memory(const MatrixSource& source, int max_rows) const {
  MatrixMemory all;
  for (const MatrixSource& section : split_by_kernels(source)) {
    const MatrixMemory own = dense_kernels(section.parts.front().type).memory(isa_, section);
    all.weights += own.weights;
    all.scratch = std::max(all.scratch, own.scratch * std::min(max_rows, kPreparedRows));
  }
  return all;
}

std::unique_ptr<Matrix> DenseMatmul::load(const MatrixSource& source) {
  auto matrix = std::make_unique<DenseMatrix>(outputs_of(source), inputs_of(source));
  for (const MatrixSource& section : split_by_kernels(source)) {
    matrix->sections.push_back(
        dense_kernels(section.parts.front().type).load(isa_, section, weights_, pool_));
    const std::size_t bytes = kPreparedRows * matrix->sections.back()->prepared_bytes();
    if (bytes > prepared_.bytes()) prepared_ = allocate_host(bytes);
  }
  return matrix;
}

void DenseMatmul::embed(const Matrix& table, DeviceSpan<const std::int32_t> ids, float scale,
                        bool accumulate, Tensor out) {
  const auto& sections = static_cast<const DenseMatrix&>(table).sections;
  expect(sections.size() == 1, "a table has one format");
  expect(out.cols == table.inputs(), "an embedding fills its row");
  for (std::size_t i = 0; i < ids.size; ++i) {
    expect(ids.data[i] >= 0 && ids.data[i] < table.outputs(), "an id is in its table");
  }
  // Each weight of a row lies in a different cache line.
  pool_.for_each_row(static_cast<int>(ids.size), std::int64_t{out.cols} * 16, [&](int row) {
    sections.front()->read_row(ids.data[row], scale, accumulate, row_of(out, row));
  });
}

template <typename Body>
void DenseMatmul::for_each_piece(Tensor in, const CpuMatrix& matrix, int halves, const Body& body) {
  const TaskSizes sizes = matrix.task_sizes();
  const std::size_t row_bytes = in.rows > sizes.unprepared_rows ? matrix.prepared_bytes() : 0;
  const int panels = matrix.panels() / halves;
  for_each_even_part(
      {0, in.rows}, row_bytes > 0 ? kPreparedRows : std::max(in.rows, 1), [&](Range round) {
        const PreparedRows prepared{prepared_.data(), row_bytes, round.size()};
        if (row_bytes > 0) {
          pool_.for_each_row(round.size(), 2 * std::int64_t{in.cols}, [&](int row) {
            matrix.prepare(row_of(in, round.begin + row), prepared.row(row));
          });
        }
        const bool tall = round.size() >= kTallBlockRows;
        const int unit = tall && 2 * matrix.panel_width() <= kTallTileOutputs ? 2 : 1;
        const int width = unit * matrix.panel_width();
        const MatmulPlan plan(
            {.rows = round.size(),
             .units = ceil_div(panels, unit),
             .unit_weights = std::int64_t{halves} * width * in.cols,
             .fewest_units = tall && row_bytes == 0 ? kOutputsThatRepayRows / width : 0},
            pool_.threads());
        const std::span panel = matrix.first_panel();
        const WeightReading next = order_.advance({panel.data(), unit * panel.size(), plan});
        pool_.run(plan.tasks(), [&](int task, int thread) {
          pool_.read_ahead(thread, next.first_of(thread));
          plan.for_each_rectangle(task, [&](Range rows, Range units) {
            for_each_even_part(units, kStripOutputs / width, [&](Range strip) {
              for_each_even_part(rows, sizes.block_rows, [&](Range block) {
                body(Piece{{round.begin + block.begin, round.begin + block.end},
                           {strip.begin * unit, std::min(strip.end * unit, panels)},
                           prepared.slice(block),
                           scratch_.of(thread)});
              });
            });
          });
        });
      });
}

void DenseMatmul::multiply(Tensor in, const Matrix& matrix, Tensor out) {
  expect(in.cols == matrix.inputs() && out.cols == matrix.outputs() && in.rows == out.rows,
         "a matmul's shapes agree");
  int first = 0;
  for (const auto& section : static_cast<const DenseMatrix&>(matrix).sections) {
    const Tensor columns = out.slice_cols(first, section->outputs());
    for_each_piece(in, *section, 1, [&](const Piece& piece) {
      section->multiply(rows_in(in, piece.rows), piece.prepared, section->outputs_in(piece.panels),
                        rows_in(columns, piece.rows), piece.scratch);
    });
    first += section->outputs();
  }
}

void DenseMatmul::multiply_by_head(Tensor in, const Matrix& matrix, int period, Tensor out) {
  const auto& sections = static_cast<const DenseMatrix&>(matrix).sections;
  const CpuMatrix& stack = *sections.front();
  expect(sections.size() == 1 &&
             (stack.prepared_bytes() == 0 || stack.task_sizes().unprepared_rows > 0) &&
             in.cols == stack.inputs() && out.cols % stack.panel_width() == 0 &&
             in.rows == out.rows,
         "each head has whole panels of floats");
  const int tokens = in.rows / period;
  const int blocks = ceil_div(tokens, kMatmulBlockRows);
  pool_.run(stack.outputs() / out.cols * blocks, [&](int task, int thread) {
    const int head = task / blocks;
    const Range own = even_part(tokens, blocks, task % blocks);
    const auto rows_of_head = [&](Tensor all) {
      Tensor rows = all.slice_rows(own.begin * period + head, own.size());
      rows.stride *= period;
      return rows;
    };
    // The kernel finds an output's column from its number in the whole stack.
    const int first = head * out.cols;
    stack.multiply(rows_of_head(in), {}, {first, first + out.cols},
                   rows_of_head(out).slice_cols(-first, stack.outputs()), scratch_.of(thread));
  });
}

bool DenseMatmul::multiply_and_activate(Activation f, Tensor in, const Matrix& matrix,
                                        Tensor product, Tensor out) {
  const auto& sections = static_cast<const DenseMatrix&>(matrix).sections;
  const CpuMatrix& up = *sections.front();
  if (sections.size() > 1 || out.cols % up.panel_width() != 0 ||
      up.panels() * up.panel_width() != up.outputs())
    return false;
  const bool gated = up.outputs() == 2 * out.cols;
  expect(in.cols == up.inputs() && product.cols == up.outputs() && in.rows == out.rows &&
             (gated || out.cols == up.outputs()),
         "an activated matmul's shapes agree");
  const RowKernels& kernels = row_kernels(isa_);
  for_each_piece(in, up, gated ? 2 : 1, [&](const Piece& piece) {
    const Range own = up.outputs_in(piece.panels);
    for (int first = 0; first < up.outputs(); first += out.cols) {
      up.multiply(rows_in(in, piece.rows), piece.prepared, {first + own.begin, first + own.end},
                  rows_in(product, piece.rows), piece.scratch);
    }
    for (int row = piece.rows.begin; row < piece.rows.end; ++row) {
      const float* const x = row_of(product, row) + own.begin;
      kernels.activate(f, x, gated ? x + out.cols : nullptr, own.size(),
                       row_of(out, row) + own.begin);
    }
  });
  return true;
}

}  // namespace oriel::cpu
