#include "compute/cpu/matmul/integer_matrix.h"

#include <algorithm>

#include "config/error.h"

namespace oriel::cpu {
namespace {

static_assert(kIntegerBlockRows >= kMatmulBlockRows);
static_assert(sizeof(IntegerScratch) <= sizeof(float) * kKernelScratchFloats);

const IntegerKernel& best_integer_kernel(Isa isa) {
  return integer_kernel(isa, has_dot_instruction(isa));
}

bool share_a_section(const HostTensor& a, const HostTensor& b) {
  return integer_block_type(a.type) == integer_block_type(b.type) && same_integers(a, b);
}

// An odd number of cache lines spreads rows over the cache's sets.
constexpr std::size_t in_odd_lines(std::size_t whole_lines) { return whole_lines | 64; }

}  // namespace

IntegerMatrix::IntegerMatrix(Isa isa, const MatrixSource& source, WeightArena& arena,
                             ThreadPool& pool)
    : CpuMatrix(source, best_integer_kernel(isa).width), kernel_(best_integer_kernel(isa)) {
  int first = 0;
  for (const MatrixSource& own : split_source(source, share_a_section)) {
    sections_.push_back({first, panels_, row_bytes_, {own, kernel_.width, arena, pool}});
    const IntegerSection& added = sections_.back().weights;
    first += added.outputs();
    panels_ += added.panels();
    row_bytes_ += added.shape().row_bytes();
  }
}

MatrixMemory IntegerMatrix::memory(Isa isa, const MatrixSource& source) {
  MatrixMemory all;
  for (const MatrixSource& own : split_source(source, share_a_section)) {
    const HostTensor& part = own.parts.front();
    const IntegerShape shape(part.type, inputs_of(own));
    all.weights += shape.bytes(outputs_of(own), best_integer_kernel(isa).width) +
                   input_order(part).size_bytes();
    all.scratch += shape.row_bytes();
  }
  return {all.weights, in_odd_lines(all.scratch)};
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

std::span<const std::byte> IntegerMatrix::first_panel() const {
  const IntegerSection& first = sections_.front().weights;
  return {first.codes(0, 0), first.codes(1, 0)};
}

std::size_t IntegerMatrix::prepared_bytes() const { return in_odd_lines(row_bytes_); }

void IntegerMatrix::prepare(const float* in, std::byte* row) const {
  for (const Section& section : sections_)
    kernel_.quantize(in, section.weights, row + section.row_at);
}

void IntegerMatrix::multiply(Tensor /*in*/, PreparedRows prepared, Range outputs, Tensor out,
                             float* scratch) const {
  for (const Section& section : sections_) {
    const int count = section.weights.outputs();
    const Range own{std::max(outputs.begin - section.first_output, 0),
                    std::min(outputs.end - section.first_output, count)};
    if (own.size() <= 0) continue;
    kernel_.multiply({prepared.data + section.row_at, prepared.stride, prepared.rows},
                     section.weights, own, out.slice_cols(section.first_output, count),
                     *reinterpret_cast<IntegerScratch*>(scratch));
  }
}

void IntegerMatrix::read_row(int output, float scale, bool accumulate, float* out) const {
  expect(sections_.size() == 1, "a table has one format");
  sections_.front().weights.read_row(output, scale, accumulate, out);
}

std::vector<float> IntegerMatrix::output_sizes() const {
  if (sections_.size() != 1) return {};
  std::vector<float> sizes(outputs());
  for (int i = 0; i < outputs(); ++i) sizes[i] = sections_.front().weights.size_of_row(i);
  return sizes;
}

}  // namespace oriel::cpu
