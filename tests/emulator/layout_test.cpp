// The twins of mma and ldmatrix, fed and read through CuTe's layouts.
#include "tests/emulator/cute_layouts.h"
#include "tests/emulator/include/compute/cuda/ptx.cuh"
#include "tests/emulator/test_card.h"
#include "tests/support/catch.h"

namespace oriel::emulator {
namespace {

// Small integers with no pattern, by column-major index.
float a_element(int i) { return static_cast<float>(i * i * 31 % 257 % 23 - 11); }
float b_element(int i) { return static_cast<float>(i * i * i % 131 % 19 - 9); }

template <DType T>
void multiply_by_layout(float* out) {
  const int lane = current_lane();
  const auto pair = [&](auto element, auto layout, int i) {
    return cuda::pack<T>(element(layout(lane, 2 * i)), element(layout(lane, 2 * i + 1)));
  };
  std::uint32_t a[4];
  float c[4];
  for (int i = 0; i < 4; ++i) {
    a[i] = pair(a_element, cute_mma_a, i);
    c[i] = static_cast<float>(cute_mma_c(lane, i));
  }
  cuda::mma<T>(c, a, pair(b_element, cute_mma_b, 0), pair(b_element, cute_mma_b, 1));
  for (int i = 0; i < 4; ++i) out[cute_mma_c(lane, i)] = c[i];
}

template <bool kTransposed>
void load_by_layout(float* out) {
  const int lane = current_lane();
  auto* const row = reinterpret_cast<std::uint16_t*>(cuda::shared_memory()) + 16 * (31 - lane);
  for (int i = 0; i < 8; ++i) row[i] = cute_load_source(kTransposed, lane, i);
  std::uint32_t pairs[4];
  (kTransposed ? cuda::load_matrices_transposed : cuda::load_matrices)(pairs, row);
  for (int i = 0; i < 8; ++i) {
    out[cute_load_result(kTransposed, lane, i)] = pairs[i / 2] >> i % 2 * 16 & 0xffff;
  }
}

TEST_CASE("mma lays out its fragments as CuTe says") {
  for (const auto kernel : {multiply_by_layout<DType::kBF16>, multiply_by_layout<DType::kF16>}) {
    TestGpu gpu;
    REQUIRE(gpu.run(kLanes, kernel) == cudaSuccess);
    for (int i = 0; i < 16 * 8; ++i) {
      auto expected = static_cast<float>(i);
      for (int k = 0; k < 16; ++k)
        expected += a_element(i % 16 + 16 * k) * b_element(i / 16 + 8 * k);
      REQUIRE(gpu.memory[i] == expected);
    }
  }
}

TEST_CASE("ldmatrix hands out elements as CuTe says") {
  for (const auto kernel : {load_by_layout<false>, load_by_layout<true>}) {
    TestGpu gpu;
    REQUIRE(gpu.run(kLanes, kernel) == cudaSuccess);
    for (int i = 0; i < 256; ++i) REQUIRE(gpu.memory[i] == static_cast<float>(i));
  }
}

}  // namespace
}  // namespace oriel::emulator
