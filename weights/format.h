// The formats that a weight matrix can have, in dense layers and experts alike.
//
// A format says how large its rows are, where they can be cut, and how to decode one. That is
// enough to serve it: a back end with no kernel for a format decodes it to 16-bit floats as it
// loads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "weights/dtype.h"

namespace oriel {

struct HostTensor;
struct WeightType;

// The loader calls this with each range of the checkpoint's bytes that it has finished reading.
using Consumed = std::function<void(std::span<const std::byte>)>;

// A row is a sequence of blocks, each of which holds `inputs` weights in `bytes` bytes.
struct WeightBlock {
  int inputs = 1;
  int bytes = 0;
};

// WeightFormat's defaults, which suit any format whose rows are contiguous in HostTensor::data.
int inputs_in_block(const HostTensor& tensor);
HostTensor slice_blocks(HostTensor tensor, int first, int count);
void release_blocks(const HostTensor& tensor, int first, int count, const Consumed& consumed);

struct WeightFormat {
  std::string (*name)(const WeightType& type);  // For people: "bf16", "int4", "MXFP4".
  WeightBlock (*block)(const WeightType& type);
  // Writes the weights of one row, with their scales applied. `out` has a float for each column.
  void (*decode)(const HostTensor& tensor, std::int64_t row, std::span<float> out);

  bool scale_per_block = false;  // Whether HostTensor::scales has one scale for each block.

  // Returns the multiple at which the tensor's columns may be cut, for sharding.
  int (*column_unit)(const HostTensor& tensor) = inputs_in_block;
  HostTensor (*slice_cols)(HostTensor tensor, int first, int count) = slice_blocks;
  // Passes the checkpoint's bytes for rows [first, first + count) to `consumed`.
  void (*release)(const HostTensor& tensor, int first, int count,
                  const Consumed& consumed) = release_blocks;
};

// The formats that a back end has kernels for. Each is defined in weights/formats.
extern const WeightFormat kFloatWeights;      // bf16, f16 or fp32.
extern const WeightFormat kFp8Weights;        // e4m3, with a grid of scales.
extern const WeightFormat kMxfp4Weights;      // e2m1, with a power of two for each block.
extern const WeightFormat kIntegerWeights;    // A checkpoint's own integers, in HostTensor::stored.
extern const WeightFormat kQuantizedWeights;  // Floats that become integers as they are loaded.

// An integer weight is scale * (code - zero), with a scale and a zero for each group of inputs.
struct IntegerFormat {
  int bits = 0;   // Bits per code: 4 or 8, and on the CPU also 5 or 6. 0 means no integers.
  int group = 0;  // Inputs per group: a multiple of 32, or 0 for a row. The last may be short.
  bool symmetric = false;           // Whether every zero is 2^(bits - 1).
  DType scale_type = DType::kBF16;  // This type holds every scale exactly.

  [[nodiscard]] int groups(int inputs) const { return group == 0 ? 1 : (inputs - 1) / group + 1; }
  bool operator==(const IntegerFormat&) const = default;
};

// A format together with its parameters.
struct WeightType {
  constexpr WeightType(DType type = DType::kF32)
      : format(type == DType::kF8 ? &kFp8Weights : &kFloatWeights), values(type) {}
  constexpr WeightType(IntegerFormat stored) : format(&kIntegerWeights), integers(stored) {}
  constexpr WeightType(DType source, IntegerFormat wanted)
      : format(&kQuantizedWeights), values(source), integers(wanted) {}
  constexpr WeightType(const WeightFormat& without_parameters) : format(&without_parameters) {}

  [[nodiscard]] constexpr bool is(const WeightFormat& other) const { return format == &other; }
  [[nodiscard]] constexpr bool has_integers() const { return integers.bits != 0; }
  [[nodiscard]] std::string name() const { return format->name(*this); }
  // Returns the bytes that this many consecutive weights take in a checkpoint, without scales.
  [[nodiscard]] std::size_t bytes(std::int64_t weights) const {
    const WeightBlock block = format->block(*this);
    return weights * block.bytes / block.inputs;
  }
  bool operator==(const WeightType&) const = default;

  const WeightFormat* format;
  DType values = DType::kF32;  // The type of HostTensor::data, in a format where that is floats.
  IntegerFormat integers;
};

}  // namespace oriel
