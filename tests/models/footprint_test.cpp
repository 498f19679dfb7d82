#include "models/footprint.h"

#include <array>
#include <vector>

#include "compute/quantizer.h"
#include "models/host_tensor.h"
#include "models/packed_integers.h"
#include "tests/support/catch.h"

namespace oriel {
namespace {

constexpr int kSide = 64;
constexpr std::array<std::byte, 2 * kSide * kSide> kTable{};

// It has no blocks, only an embedding in bf16.
ModelDescription bare_model() { return {.embedding = {kTable.data(), DType::kBF16, kSide, kSide}}; }

TEST_CASE("a GPU's share of a reordered matrix counts its padding and its order") {
  // Input i is in group i % 8, so the first 64 inputs are 8 of each group's 32.
  std::vector<std::int32_t> order(256);
  for (int code = 0; code < 256; ++code) order[code] = code % 32 * 8 + code / 32;
  const PackedLayer layer{.outputs = kSide, .inputs = 256, .format = {.bits = 4, .group = 32}};
  ModelDescription model = bare_model();
  model.head = cols_of(packed_matrix(layer, order), 0, kSide);

  constexpr std::size_t kRow = 256 / 2 + 8 * 3 + sizeof(float);  // Codes, groups and a factor.
  constexpr std::size_t kOrder = (7 * 32 + 8) * sizeof(std::int32_t);
  CHECK(footprint_of(model, DType::kBF16, 1).weights == kTable.size() + kSide * kRow + kOrder);
}

TEST_CASE("on the CPU, integer weights bring memory in which their inputs are rounded") {
  ModelDescription model = bare_model();
  const std::uint64_t plain = footprint_of(model, DType::kF32, 10).activations;
  model.embedding.integers = rotated_format(8);

  constexpr std::size_t kRows = 10 * kSide * 3 / 2;
  constexpr std::size_t kBasis = 2 * sizeof(float) * kSide;
  CHECK(footprint_of(model, DType::kF32, 10).activations == plain + kRows + kBasis);
}

}  // namespace
}  // namespace oriel
