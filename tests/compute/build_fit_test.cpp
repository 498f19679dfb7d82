#include "compute/cuda/runtime/build_fit.h"

#include "tests/support/catch.h"

namespace oriel::cuda {
namespace {

std::string verdict_on(int major, int minor, const std::string& compiled,
                       std::array<int, 2> cublas = {13, 11}) {
  const CudaBuild build{.nvcc = "13.5.79",
                        .compiled_gpus = compiled,
                        .known_gpus = "80 86 89 90 100 103 110 120",
                        .own_cublas = {13, 11},
                        .loaded_cublas = cublas,
                        .cublas_path = "/lib/libcublas.so.13"};
  return misfit(build, {.name = "A card", .major = major, .minor = minor}).value_or("fits");
}

TEST_CASE("Machine code runs on later cards of its major version, and on no others") {
  CHECK(verdict_on(8, 6, "sm_80 sm_89") == "fits");
  CHECK(verdict_on(9, 0, "sm_80 sm_90a") == "fits");
  CHECK(verdict_on(10, 3, "sm_100") == "fits");
  CHECK_THAT(verdict_on(8, 6, "sm_89"), ContainsSubstring("no machine code for A card (sm_86)"));
  CHECK_THAT(verdict_on(10, 3, "sm_100a"), ContainsSubstring("no machine code"));
  CHECK_THAT(verdict_on(12, 0, "sm_80 sm_100"),
             ContainsSubstring("-DORIEL_CUDA_ARCHITECTURES=120"));
}

TEST_CASE("A card that is newer than the toolkit or than the loaded cuBLAS does not fit") {
  CHECK_THAT(verdict_on(12, 1, "sm_120"), ContainsSubstring("newer than CUDA 13.5.79"));
  CHECK_THAT(verdict_on(12, 0, "sm_120", {13, 2}), ContainsSubstring("is cuBLAS 13.2"));
  CHECK(verdict_on(12, 0, "sm_120", {13, 12}) == "fits");
  CHECK(verdict_on(9, 0, "sm_90", {13, 0}) == "fits");
}

}  // namespace
}  // namespace oriel::cuda
