// Dense layers, experts and norms at the shapes of a gpt-oss-20b layer. A block's accesses do not
// depend on how many other blocks there are, so the quick rows have fewer outputs or experts.
#include "tests/kernels/product_load.h"
#include "tests/traffic/report.h"

namespace oriel::traffic {
namespace {

void measure_products(checks::Trial& trial, Report& report, bool full) {
  constexpr int kHidden = 2880;
  constexpr IntegerFormat kInt4{4, 128, false, DType::kF16};
  constexpr IntegerFormat kInt8{8, 32, true};
  const auto measure = [&](const std::string& name, const checks::Load& load,
                           bool is_decode = true) {
    report.measure({name, load.ideal_bytes, is_decode}, load.run);
  };
  const auto dense = [&](const checks::DenseWork& work) {
    return checks::dense_load(trial, work, 1);
  };
  const auto experts = [&](const ExpertsShape& shape) {
    return checks::experts_load(trial, shape, 256, 1);
  };

  measure("Add and norm, 1 row", checks::norm_load(trial, 1, kHidden));
  measure("Router, 1 row",
          dense({.inputs = kHidden, .outputs = 32, .bias = true, .logits = true})(1));
  if (!full) {
    const auto fp8 = dense({.inputs = kHidden, .outputs = 256, .fp8 = true});
    measure("256 outputs in FP8, 1 row", fp8(1));
    measure("256 outputs in FP8, 17 rows", fp8(17), false);
    const auto nibbles = dense({.inputs = kHidden, .outputs = 128, .integers = kInt4});
    measure("128 outputs in int4, 1 row", nibbles(1));
    measure("128 outputs in int4, 17 rows", nibbles(17), false);
    measure("128 outputs in int8, 1 row",
            dense({.inputs = kHidden, .outputs = 128, .integers = kInt8})(1));
    const auto narrow = experts({2, 2, 1024, 256, kMxfp4Weights, kMxfp4Weights});
    measure("2 narrow experts, 1 row", narrow(1));
    measure("2 narrow experts, 9 rows", narrow(9), false);
    measure("2 narrow experts in bf16, 49 rows",
            experts({2, 2, 256, 128, DType::kBF16, DType::kBF16})(49), false);
    return;
  }
  const auto qkv = dense({.inputs = kHidden, .outputs = 5120, .bias = true});
  measure("QKV, 1 row", qkv(1));
  measure("QKV, 8 rows", qkv(8));
  measure("QKV in FP8, 1 row", dense({.inputs = kHidden, .outputs = 5120, .fp8 = true})(1));
  measure("QKV in int8, groups of 32, 1 row",
          dense({.inputs = kHidden, .outputs = 5120, .integers = kInt8})(1));
  measure("QKV in int4, groups of 128, 1 row",
          dense({.inputs = kHidden, .outputs = 5120, .integers = kInt4})(1));
  measure("Attention's output, 1 row",
          dense({.inputs = 4096, .outputs = kHidden, .bias = true})(1));
  measure("Head, 8,192 of its outputs, 1 row",
          dense({.inputs = kHidden, .outputs = 8192, .logits = true})(1));
  measure("Experts, 4 of 4, 1 row",
          experts({4, 4, kHidden, kHidden, kMxfp4Weights, kMxfp4Weights})(1));
  const auto one = experts({1, 1, kHidden, kHidden, kMxfp4Weights, kMxfp4Weights});
  measure("One expert, 4 rows, as at batch 32", one(4));
  // Every block reads the rows again, and they are too many for the counter to take as cached.
  measure("One expert, 32 rows, as at batch 256", one(32), false);
  measure("One expert, 128 rows, as in prefill", one(128), false);
}

const Subject kProducts("products", measure_products);

}  // namespace
}  // namespace oriel::traffic
