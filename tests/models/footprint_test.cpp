#include "models/footprint.h"

#include <array>
#include <vector>

#include "attention/backend.h"
#include "tests/support/catch.h"
#include "weights/quantizer/quantizer.h"

namespace oriel {
namespace {

constexpr int kSide = 64;
constexpr std::array<std::byte, 2 * kSide * kSide> kTable{};

// It has no blocks, only an embedding in bf16.
ModelDescription bare_model() { return {.embedding = {kTable.data(), DType::kBF16, kSide, kSide}}; }

TEST_CASE("on the CPU, integer weights bring memory in which their inputs are rounded") {
  const Backend backend = open_cpu_backend(1);
  ModelDescription model = bare_model();
  model.embedding.type = DType::kF16;  // Some processors round their inputs for bf16 too.
  const Footprint plain = footprint_of(model, *backend.device, 10);
  model.embedding.type = {DType::kBF16, rotated_format(8)};
  const Footprint quantised = footprint_of(model, *backend.device, 10);

  constexpr std::size_t kRow = 3 * 64;  // 64 codes and their run's sums, in an odd number of lines.
  CHECK(quantised.activations == plain.activations + 10 * kRow);
  CHECK(quantised.weights < plain.weights);
  CHECK(quantised.decoded.empty());
}

TEST_CASE("a format that has only a decoder is planned at 16 bits a weight, and is named") {
  static constexpr WeightFormat kTwoBits{
      .name = [](const WeightType&) { return std::string("two bits"); },
      .block = [](const WeightType&) { return WeightBlock{4, 1}; },
      .decode = [](const HostTensor&, std::int64_t, std::span<float>) {}};
  const Backend backend = open_cpu_backend(1);
  ModelDescription model = bare_model();
  const Footprint plain = footprint_of(model, *backend.device, 1);
  model.embedding.type = kTwoBits;
  const Footprint decoded = footprint_of(model, *backend.device, 1);

  CHECK(decoded.weights == plain.weights);
  CHECK(decoded.stored == kSide * kSide / 4);
  CHECK(decoded.decoded.at("two bits").kept == kTable.size());
}

}  // namespace
}  // namespace oriel
