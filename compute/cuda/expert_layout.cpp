#include "compute/cuda/expert_layout.h"

#include <algorithm>
#include <string>

#include "config/error.h"

namespace oriel::cuda {
namespace {

constexpr int kMostExperts = 4096;  // Sorting keeps a counter for each in shared memory.
constexpr int kMostPerToken = 32;   // Routing keeps one in each lane.
constexpr int kWidestExpert = 1 << 16;

void require_size(const char* name, int value, int most, int unit = 1) {
  if (value > 0 && value <= most && value % unit == 0) return;
  throw Error(std::string("the CUDA back end has no kernel for ") + name + " of " +
              std::to_string(value) + ": it must be " +
              (unit > 1 ? "a multiple of " + std::to_string(unit) + ", " : "") + "from " +
              std::to_string(unit) + " to " + std::to_string(most));
}

PackedMatrix place_matrix(Offsets& offsets, bool mxfp4, int outputs, int inputs) {
  const int panels = (outputs + kPanelOutputs - 1) / kPanelOutputs;
  const int tiles = (inputs + 2 * kTileInputs - 1) / (2 * kTileInputs) * 2;
  const std::size_t tiles_at =
      offsets.take(static_cast<std::size_t>(panels) * tiles * expert_tile_bytes(mxfp4));
  const std::size_t bias_at = offsets.take(sizeof(float) * panels * kPanelOutputs);
  return {mxfp4, outputs, inputs, panels, tiles, tiles_at, bias_at};
}

}  // namespace

ExpertLayout::ExpertLayout(const ExpertsShape& shape) {
  const bool mxfp4 = !shape.type;
  require_size("an expert count", shape.experts, kMostExperts);
  require_size("an experts-per-token count", shape.per_token,
               std::min(shape.experts, kMostPerToken));
  // Rows are read 16 bytes at a time.
  require_size("experts with a hidden size", shape.hidden, kWidestExpert, mxfp4 ? kMxfp4Run : 8);
  require_size("experts with an inner size", shape.inner, kWidestExpert, mxfp4 ? kMxfp4Run : 1);
  Offsets offsets;
  gate_up = place_matrix(offsets, mxfp4, 2 * shape.inner, shape.hidden);
  down = place_matrix(offsets, mxfp4, shape.hidden, shape.inner);
  bytes = offsets.end();
}

}  // namespace oriel::cuda
