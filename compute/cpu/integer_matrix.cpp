#include "compute/cpu/integer_matrix.h"

#include <algorithm>

#include "compute/cpu/row_kernels.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

static_assert(kIntegerRoundRows % kIntegerBlockRows == 0, "a round is whole blocks");

// A task has at least the smaller number of weights, to repay its hand-over. It has at most about
// the larger number of products, so that a thread that is held up delays little.
constexpr std::int64_t kFewestIntegerWeights = 32 << 10;
constexpr std::int64_t kMostIntegerWeights = 2 << 20;
constexpr std::int64_t kMostIntegerProducts = 32 << 20;

bool share_a_section(const HostTensor& a, const HostTensor& b) {
  return a.integers == b.integers && std::ranges::equal(input_order(a), input_order(b));
}

}  // namespace

bool has_integers(const MatrixSource& source) {
  return std::ranges::any_of(source.parts,
                             [](const HostTensor& part) { return part.integers.bits != 0; });
}

IntegerMatrix::IntegerMatrix(const MatrixSource& source, const IntegerKernel& kernel,
                             WeightArena& arena, ThreadPool& pool, Device* device)
    : Matrix(outputs_of(source), inputs_of(source)), kernel_(kernel) {
  expect(source.bias.empty() || std::ssize(source.bias) == outputs(),
         "a bias has one value an output");
  int first = 0;
  for (std::span rest = source.parts; !rest.empty();) {
    const auto alike = [&](const HostTensor& part) { return share_a_section(rest[0], part); };
    MatrixSource own = source;
    own.parts = {rest.begin(), std::ranges::find_if_not(rest, alike)};
    const int count = outputs_of(own);
    if (!source.bias.empty()) own.bias = source.bias.subspan(first, count);
    if (has_integers(own)) {
      sections_.push_back({first, panels_, row_bytes_, {own, kernel.width, arena, pool}});
      panels_ += sections_.back().weights.panels();
      row_bytes_ += sections_.back().weights.shape().row_bytes();
    } else {
      expect(device != nullptr, "all of an expert's weights are integers");
      floats_.push_back({first, device->load_matrix(own)});
    }
    first += count;
    rest = rest.subspan(own.parts.size());
  }
}

Range IntegerMatrix::outputs_in(Range panels) const {
  const auto first_of = [&](int panel) {
    for (const Section& section : sections_) {
      const int own = panel - section.first_panel;
      if (own < section.weights.panels()) return section.first_output + own * kernel_.width;
    }
    return outputs();
  };
  return {first_of(panels.begin), first_of(panels.end)};
}

WeightReading IntegerMatrix::reading(int tasks) const {
  const IntegerSection& first = sections_.front().weights;
  return {first.codes(0, 0), static_cast<std::size_t>(first.codes(1, 0) - first.codes(0, 0)),
          panels_, tasks};
}

void IntegerMatrix::quantize(const float* in, std::byte* row) const {
  for (const Section& section : sections_)
    kernel_.quantize(in, section.weights, row + section.row_at);
}

void IntegerMatrix::multiply(QuantizedRows in, Range outputs, Tensor out,
                             IntegerScratch& scratch) const {
  const int blocks = ceil_div(in.rows, kIntegerBlockRows);
  for (const Section& section : sections_) {
    const int count = section.weights.outputs();
    const Range own{std::max(outputs.begin - section.first_output, 0),
                    std::min(outputs.end - section.first_output, count)};
    for (int block = 0; block < blocks && own.size() > 0; ++block) {
      const Range rows = even_part(in.rows, blocks, block);
      kernel_.multiply(
          {in.row(rows.begin) + section.row_at, in.stride, rows.size()}, section.weights, own,
          out.slice_rows(rows.begin, rows.size()).slice_cols(section.first_output, count), scratch);
    }
  }
}

void IntegerMatrix::read_row(int output, float scale, bool accumulate, float* out) const {
  expect(sections_.size() == 1 && floats_.empty(), "a table has one format");
  sections_.front().weights.read_row(output, scale, accumulate, out);
}

std::vector<float> IntegerMatrix::output_sizes() const {
  if (sections_.size() != 1 || !floats_.empty()) return {};
  std::vector<float> sizes(outputs());
  for (int i = 0; i < outputs(); ++i) sizes[i] = sections_.front().weights.size_of_row(i);
  return sizes;
}

IntegerProducts::IntegerProducts(Isa isa, Device& device, ThreadPool& pool, ReadingOrder& order)
    : kernel_(integer_kernel(isa, has_dot_instruction(isa))),
      device_(device),
      pool_(pool),
      order_(order),
      scratch_(pool.threads(), 1) {}

std::unique_ptr<Matrix> IntegerProducts::load(const MatrixSource& source, WeightArena& arena) {
  auto matrix = std::make_unique<IntegerMatrix>(source, kernel_, arena, pool_, &device_);
  const std::size_t bytes = kIntegerRoundRows * matrix->row_bytes();
  if (bytes > quantized_.bytes()) quantized_ = allocate_host(bytes);
  return matrix;
}

void IntegerProducts::multiply(Tensor in, const IntegerMatrix& matrix, Tensor out) {
  const int rounds = ceil_div(in.rows, kIntegerRoundRows);
  for (int round = 0; round < rounds; ++round) {
    const Range rows = even_part(in.rows, rounds, round);
    multiply_round(in.slice_rows(rows.begin, rows.size()), matrix,
                   out.slice_rows(rows.begin, rows.size()));
  }
  for (const auto& [first, floats] : matrix.float_sections()) {
    device_.matmul(in, *floats, out.slice_cols(first, floats->outputs()));
  }
}

void IntegerProducts::multiply_round(Tensor in, const IntegerMatrix& matrix, Tensor out) {
  const QuantizedRows rows{quantized_.data(), matrix.row_bytes(), in.rows};
  pool_.for_each_row(in.rows, 2 * std::int64_t{in.cols},
                     [&](int row) { matrix.quantize(row_of(in, row), rows.row(row)); });

  const int blocks = ceil_div(in.rows, kIntegerBlockRows);
  const std::int64_t weights = std::int64_t{matrix.outputs()} * matrix.inputs();
  const std::int64_t products = weights * ceil_div(in.rows, blocks);
  const auto most = static_cast<int>(
      std::clamp<std::int64_t>(products / kFewestIntegerWeights, 1, matrix.panels()));
  const std::int64_t wanted =
      std::max(weights / kMostIntegerWeights, products / kMostIntegerProducts) + 1;
  const int parts = pool_.parts_for(blocks, wanted, most);
  const WeightReading next = order_.advance(matrix.reading(parts));
  pool_.run(blocks * parts, [&](int task, int thread) {
    if (blocks == 1) pool_.read_ahead(thread, next.first_of(thread));
    const Range block = even_part(in.rows, blocks, task % blocks);
    matrix.multiply(rows.slice(block),
                    matrix.outputs_in(even_part(matrix.panels(), parts, task / blocks)),
                    out.slice_rows(block.begin, block.size()), *scratch_.of(thread));
  });
}

}  // namespace oriel::cpu
