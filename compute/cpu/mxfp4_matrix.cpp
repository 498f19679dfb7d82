#include "compute/cpu/mxfp4_matrix.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "config/error.h"

namespace oriel::cpu {
namespace {

// Runs that are transposed at a time: their part of a panel stays in the first-level cache.
constexpr int kPackRuns = 16;

void scatter_words(const std::byte* from, int column, Mxfp4Layout layout, std::byte* run) {
#pragma GCC unroll 4
  for (std::ptrdiff_t unit = 0; unit < kMxfp4CodeBytes / 4; ++unit) {
    std::memcpy(run + (unit * layout.width() + column) * 4, from + unit * 4, 4);
  }
}

// Each 128 bits hold four lanes of one vector, and then the same four of the next.
int shuffled_slot(int column, int lanes) {
  const int lane = column % lanes;
  const int vector = column / lanes;
  return vector / 2 * 2 * lanes + lane / 4 * 8 + vector % 2 * 4 + lane % 4;
}

// A unit's middle codes change places, so that its low nibbles are its first two inputs.
void scatter_halves(const std::byte* from, int slot, Mxfp4Layout layout, std::byte* run) {
#pragma GCC unroll 8
  for (std::ptrdiff_t unit = 0; unit < kMxfp4CodeBytes / 2; ++unit) {
    std::uint16_t codes = 0;
    std::memcpy(&codes, from + unit * 2, 2);
    codes = (codes & 0xF00FU) | (codes & 0x00F0U) << 4 | (codes & 0x0F00U) >> 4;
    std::memcpy(run + (unit * layout.width() + slot) * 2, &codes, 2);
  }
}

}  // namespace

Mxfp4Matrix::Mxfp4Matrix(const ExpertMatrix& source, int outputs, int inputs,
                         std::span<const float> bias, Mxfp4Layout layout, WeightArena& arena,
                         ThreadPool& pool)
    : Matrix(outputs, inputs),
      layout_(layout),
      weights_(arena.take(panels() * panel_bytes())),
      bias_(static_cast<std::size_t>(panels()) * layout.width()) {
  const std::size_t scales = static_cast<std::size_t>(outputs) * runs();
  expect(source.mxfp4_scales.size() == scales &&
             source.mxfp4_blocks.size() == scales * kMxfp4CodeBytes,
         "an MXFP4 matrix has 16 bytes and a scale for each run");
  expect(bias.empty() || std::ssize(bias) == outputs, "a bias has one value an output");
  std::ranges::copy(bias, bias_.begin());
  pool.for_each_row(panels(), static_cast<std::int64_t>(panel_bytes()),
                    [&](int index) { pack_panel(source, index); });
}

void Mxfp4Matrix::pack_panel(const ExpertMatrix& source, int index) {
  const Mxfp4Layout layout = layout_;  // Copies, since a store of bytes might change a member.
  const std::byte* const blocks = source.mxfp4_blocks.data();
  const std::byte* const scales = source.mxfp4_scales.data();
  std::byte* const panel = weights_.get() + index * panel_bytes();
  const int columns = std::min(layout.width(), outputs() - index * layout.width());
  for (int first = 0; first < runs(); first += kPackRuns) {
    const int end = std::min(first + kPackRuns, runs());
    for (int column = 0; column < columns; ++column) {
      const std::size_t row = static_cast<std::size_t>(index * layout.width() + column) * runs();
      const int slot = shuffled_slot(column, layout.lanes);
      for (int r = first; r < end; ++r) {
        std::byte* const run = panel + r * layout.run_bytes();
        const std::byte* const codes = blocks + (row + r) * kMxfp4CodeBytes;
        if (layout.lookup == Mxfp4Lookup::kWords) {
          scatter_words(codes, column, layout, run);
        } else {
          scatter_halves(codes, slot, layout, run);
        }
        run[layout.width() * kMxfp4CodeBytes + column] = scales[row + r];
      }
    }
  }
}

}  // namespace oriel::cpu
