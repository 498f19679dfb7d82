// A matrix's weights as integers, a few outputs at a time and in no device's layout. They are the
// checkpoint's own if it has them, and are otherwise made by the quantiser.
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
  std::vector<std::uint8_t> codes;  // One a byte, whatever their bits.
  std::vector<float> scales;        // They may be negative.
  std::vector<std::uint8_t> zeros;  // Filled in even if the format is symmetric.

  void resize(int row_count, int input_count, IntegerFormat format);
};

// A checkpoint's matrix that is integers already. Several threads may read it at once.
class StoredIntegers {
 public:
  virtual ~StoredIntegers() = default;

  // Fills `out`, which has been sized, from this output on.
  virtual void read(int first_output, IntegerRows& out) const = 0;

  // If not empty, a row's code i is the weight of input order[i], and groups are runs of codes. A
  // HostTensor then has all the inputs. In a GPU's share of a matrix there may be more codes than
  // inputs: the extra ones stand for zero.
  [[nodiscard]] virtual std::span<const std::int32_t> order() const { return {}; }

  // Tells `consumed` of the checkpoint's bytes for these outputs. A tensor's outputs are released
  // in order, each once.
  virtual void release(int first_output, int count, const Consumed& consumed) const = 0;

  // As WeightFormat's, for a tensor that has these integers. The default throws BrokenInvariant.
  [[nodiscard]] virtual HostTensor slice_cols(HostTensor tensor, int first, int count) const;
};

// Fills `out` with outputs [first, first + count) of a part that has integers, which is one of
// source.parts. Several threads may call it at once. A row's integers depend on that row alone.
void read_integers(const MatrixSource& source, const HostTensor& part, int first, int count,
                   IntegerRows& out);

// Writes the weights that one output's integers stand for, by input.
void decode_integers(const MatrixSource& source, const HostTensor& part, int output,
                     std::span<float> out);

// The part's StoredIntegers::order, if it has one.
std::span<const std::int32_t> input_order(const HostTensor& part);

// Whether two parts have integers of one format, and one order of inputs.
bool same_integers(const HostTensor& a, const HostTensor& b);

// How many weights each of the part's outputs has.
int codes_in_row(const MatrixSource& source, const HostTensor& part);

}  // namespace oriel
