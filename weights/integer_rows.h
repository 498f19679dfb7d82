// Reads a matrix's weights as integers, a few outputs at a time, in a layout that no device
// dictates. The integers come from the checkpoint if it has them, and otherwise from the quantiser.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "weights/matrix_source.h"

namespace oriel {

// weight[row][input] = scale[row][group] * (code[row][input] - zero[row][group]).
struct IntegerRows {
  int rows = 0;
  int inputs = 0;
  int groups = 0;
  std::vector<std::uint8_t> codes;  // Each code takes a byte, however few bits it has.
  std::vector<float> scales;        // They may be negative.
  std::vector<std::uint8_t> zeros;  // Filled in even if the format is symmetric.

  void resize(int row_count, int input_count, IntegerFormat format);
};

// A matrix that the checkpoint stores as integers. Several threads may read it at once.
class StoredIntegers {
 public:
  virtual ~StoredIntegers() = default;

  // Fills `out`, which the caller has resized, with the outputs from `first_output` on.
  virtual void read(int first_output, IntegerRows& out) const = 0;

  // Returns the permutation of the inputs (GPTQ's act-order), or nothing. A row's code i is the
  // weight of input order[i], and a group is a run of consecutive codes. A HostTensor with an order
  // has all the inputs. A shard may have more codes than inputs; the extra codes decode to zero.
  [[nodiscard]] virtual std::span<const std::int32_t> order() const { return {}; }

  // Tells `consumed` of the checkpoint's bytes for these outputs. A tensor's outputs are released
  // in order, each once.
  virtual void release(int first_output, int count, const Consumed& consumed) const = 0;

  // Implements WeightFormat::slice_cols for these integers. The default throws BrokenInvariant.
  [[nodiscard]] virtual HostTensor slice_cols(HostTensor tensor, int first, int count) const;
};

// Fills `out` with outputs [first, first + count) of a part that has integers, which is one of
// source.parts. Several threads may call it at once. A row's integers depend on that row alone.
void read_integers(const MatrixSource& source, const HostTensor& part, int first, int count,
                   IntegerRows& out);

// Dequantises one output's integers into `out`, which is indexed by input.
void decode_integers(const MatrixSource& source, const HostTensor& part, int output,
                     std::span<float> out);

// The part's StoredIntegers::order, if it has one.
std::span<const std::int32_t> input_order(const HostTensor& part);

// Whether two parts have integers of one format, and one order of inputs.
bool same_integers(const HostTensor& a, const HostTensor& b);

// Returns how many codes each of the part's outputs has, including any padding.
int codes_in_row(const MatrixSource& source, const HostTensor& part);

}  // namespace oriel
