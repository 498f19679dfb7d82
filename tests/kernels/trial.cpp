#include "tests/kernels/trial.h"

#include <algorithm>
#include <cstdio>

#include "compute/noise.h"

namespace oriel::checks {
namespace {

constexpr std::byte kUntouched{0xff};

}  // namespace

Numbers random_numbers(std::uint64_t seed, std::size_t count, DType type, float spread) {
  Numbers values(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = mix_bits(mix_bits(seed) + (i + 1) * kNoiseStride);
    float sum = 0;
    for (int part = 0; part < 3; ++part) sum += static_cast<float>(bits >> 20 * part & 0xfffff);
    values[i] = rounded(type, spread * (sum * 0x1p-19F - 3));
  }
  return values;
}

std::vector<std::byte> encoded(DType type, std::span<const float> values) {
  std::vector<std::byte> bytes(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    write_number(type, values[i], &bytes[i * size_of(type)]);
  }
  return bytes;
}

Tolerance rounding_to(DType type) {
  if (type == DType::kF32) return {2e-5, 2e-6};
  return {2e-5, type == DType::kF16 ? 0x1.1p-11 : 0x1.1p-8};
}

void* Trial::upload(std::span<const std::byte> bytes) {
  std::byte* const data = buffers_.emplace_back(device().memory().allocate(bytes.size())).data();
  device().ops().upload(bytes, data);
  return data;
}

Tensor Trial::tensor(DType type, int rows, int cols, std::span<const float> values, int padding) {
  const std::size_t stride = cols + padding;
  std::vector<std::byte> bytes(rows * stride * size_of(type), kUntouched);
  for (std::size_t i = 0; i < values.size(); ++i) {
    write_number(type, values[i], &bytes[(i / cols * stride + i % cols) * size_of(type)]);
  }
  return {upload(bytes), type, rows, cols, cols + padding};
}

Numbers Trial::read(const Tensor& tensor) {
  const std::size_t size = size_of(tensor.type);
  std::vector<std::byte> bytes(size * tensor.rows * tensor.stride);
  device().ops().download(tensor.data, bytes);
  Numbers values;
  for (std::size_t i = 0; i < bytes.size() / size; ++i) {
    if (static_cast<int>(i % tensor.stride) < tensor.cols) {
      values.push_back(read_number(tensor.type, &bytes[i * size]));
    } else if (bytes[i * size + size - 1] != kUntouched) {
      require(false, "the padding after a row was written");
    }
  }
  return values;
}

void Trial::compare(std::span<const float> results, std::span<const float> references,
                    Tolerance tolerance, const std::string& what) {
  require(!results.empty() && results.size() == references.size(), what + ": the sizes differ");
  for (std::size_t i = 0; i < results.size() && failure_.empty(); ++i) {
    digest_ = mix_bits(digest_ + kNoiseStride + std::bit_cast<std::uint32_t>(results[i]));
    if (results[i] == references[i]) continue;
    const double error = std::fabs(static_cast<double>(results[i]) - references[i]) /
                         (tolerance.absolute + tolerance.relative * std::fabs(references[i]));
    if (error <= 1) {
      worst_error_ = std::max(worst_error_, error);
      continue;
    }
    char text[100];
    std::snprintf(text, sizeof text, ": element %zu is %.9g, not %.9g", i, results[i],
                  references[i]);
    require(false, what + text);
  }
}

void Trial::require(bool holds, const std::string& what) {
  if (!holds && failure_.empty()) failure_ = what;
}

}  // namespace oriel::checks
