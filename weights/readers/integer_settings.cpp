#include "weights/readers/integer_settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/lower_case.h"
#include "weights/readers/packed_integers.h"

namespace oriel {
namespace {

void require_bits(const ModelConfig& settings, std::string_view key, bool allow_eight = true) {
  const double bits = settings.optional_number(key, 1, 64).value_or(4);
  if (bits == 4 || (bits == 8 && allow_eight)) return;
  settings.reject(key, fmt::format("is {}; only integers of {} bits are supported", bits,
                                   allow_eight ? "4 or 8" : "4"));
}

// -1 means a whole row.
void read_group_size(const ModelConfig& settings, std::string_view key, Quantization& result) {
  const int size = settings.optional_integer(key, -1, kLargestScaleBlock).value_or(-1);
  if (size <= 0) return;
  if (size % kIntegerRun != 0) {
    settings.reject(key,
                    fmt::format("is {}; it must be a multiple of {}, or -1", size, kIntegerRun));
  }
  if (std::ranges::count(result.group_sizes, size) == 0) result.group_sizes.push_back(size);
}

void read_awq(const ModelConfig& settings, Quantization& result) {
  result.packing = IntegerPacking::kAwq;
  for (const char* key : {"bits", "w_bit"}) require_bits(settings, key, /*allow_eight=*/false);
  for (const char* key : {"group_size", "q_group_size"}) read_group_size(settings, key, result);
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    require_one_of(settings, key, {"gemm"});
  }
  if (settings.has("backend") && lower_case(settings.text("backend")) == "llm-awq") {
    settings.reject("backend", "is llm-awq, whose layout is not supported; only AutoAWQ's GEMM is");
  }
}

void read_gptq(const ModelConfig& settings, Quantization& result) {
  result.packing = IntegerPacking::kGptq;
  for (const char* key : {"checkpoint_format", "format"}) {
    require_one_of(settings, key, {"gptq", "gptq_v2"});
    if (settings.has(key) && lower_case(settings.text(key)) == "gptq_v2") {
      result.packing = IntegerPacking::kGptqV2;
    }
  }
  require_one_of(settings, "pack_dtype", {"int32"});
  if (settings.flag("is_marlin_format")) {
    settings.reject("is_marlin_format", "is set, and Marlin's layout is not supported");
  }
  for (const char* key : {"rotation", "adapter"}) {
    if (settings.has(key)) settings.reject(key, "is not supported");
  }
  result.symmetric = settings.flag("sym");
  // `dynamic` maps patterns of layers' names to their own settings.
  std::vector<ModelConfig> all{settings};
  const std::optional<ModelConfig> dynamic = settings.object("dynamic");
  for (const std::string& pattern : dynamic ? dynamic->keys() : std::vector<std::string>{}) {
    if (!pattern.starts_with("-:") && dynamic->has_object(pattern)) {
      all.push_back(*dynamic->object(pattern));
    }
  }
  for (const ModelConfig& some : all) {
    require_bits(some, "bits");
    read_group_size(some, "group_size", result);
  }
}

void read_compressed_integers(const ModelConfig& weights, Quantization& result) {
  result.packing = IntegerPacking::kCompressed;
  result.symmetric = result.symmetric || weights.flag("symmetric");
  require_bits(weights, "num_bits");
  require_one_of(weights, "strategy", {"group", "channel", "tensor"});
  read_group_size(weights, "group_size", result);
}

}  // namespace

bool accepts_integers(const QuantizationScheme& scheme, Quantization& result) {
  const auto read = scheme.method == "awq"        ? read_awq
                    : scheme.method == "gptq"     ? read_gptq
                    : scheme.is_compressed("int") ? read_compressed_integers
                                                  : nullptr;
  if (read != nullptr) read(scheme.settings, result);
  return read != nullptr;
}

}  // namespace oriel
