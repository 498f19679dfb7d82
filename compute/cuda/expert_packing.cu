#include "compute/cuda/expert_packing.h"

#include "compute/cuda/elements.cuh"
#include "compute/cuda/expert_tiles.cuh"

namespace oriel::cuda {
namespace {

// A matrix on the card, in the checkpoint's form.
struct RawMatrix {
  Tensor first;
  Tensor second;  // The outputs after the first part's, if there are any.
  bool transposed = false;
  const std::byte* blocks = nullptr;
  const std::byte* scales = nullptr;
  Tensor bias;
  int first_up = 0;  // If not 0, the gates and ups are still to be interleaved.
};

__device__ int raw_output(const RawMatrix& raw, int output) {
  return raw.first_up == 0 ? output : output / 2 + output % 2 * raw.first_up;
}

__device__ float raw_weight(const RawMatrix& raw, const PackedMatrix& matrix, int output,
                            int input) {
  if (output >= matrix.outputs || input >= matrix.inputs) return 0;
  const int in_first = raw.transposed ? raw.first.cols : raw.first.rows;
  int row = raw_output(raw, output);
  const Tensor part = row < in_first ? raw.first : raw.second;
  if (row >= in_first) row -= in_first;
  return load_element(part, raw.transposed ? input : row, raw.transposed ? row : input);
}

// The byte of `array` that serves this weight and `span` inputs in all.
__device__ std::uint32_t raw_byte(const RawMatrix& raw, const PackedMatrix& matrix,
                                  const std::byte* array, int span, int output, int input) {
  if (output >= matrix.outputs || input >= matrix.inputs) return 0;
  const std::int64_t weight = std::int64_t{raw_output(raw, output)} * matrix.inputs + input;
  return load_vector<std::uint8_t>(array + weight / span);
}

// A block to a tile, and a warp to a fragment.
__global__ void pack_expert_kernel(RawMatrix raw, PackedMatrix matrix, DType type, std::byte* to) {
  const int first_output = block_index() / matrix.tiles * kPanelOutputs;
  const int first_input = block_index() % matrix.tiles * kTileInputs;
  std::byte* const tile =
      to + matrix.tiles_at + std::int64_t{block_index()} * expert_tile_bytes(matrix.mxfp4);
  const int fragment = warp_index();
  const int lane = lane_index();

  std::uint32_t codes = 0;
#pragma unroll 1
  for (int reg = 0; reg < 4; ++reg) {
    const TilePlace place = place_in_tile(fragment, lane, reg);
    const int output = first_output + place.output;
    const int input = first_input + place.input;
    if (matrix.mxfp4) {
      const std::uint32_t both = raw_byte(raw, matrix, raw.blocks, 2, output, input);
      codes |= ((both & 0xf) | (both >> 4) << 16) << 4 * reg;
    } else {
      store_vector(tile + fragment * kWarpBytes + lane * kLaneBytes + reg * 4,
                   pack(type, raw_weight(raw, matrix, output, input),
                        raw_weight(raw, matrix, output, input + 1)));
    }
  }
  if (matrix.mxfp4) store_vector(tile + lane * kLaneBytes + fragment * 4, codes);

  if (fragment > 0) return;
  const int output = first_output + lane;
  if (matrix.mxfp4) {
    const std::uint32_t scale = raw_byte(raw, matrix, raw.scales, kMxfp4Run, output, first_input);
    store_vector(tile + kWarpBytes + lane % 8 * 4 + lane / 8, static_cast<std::uint8_t>(scale));
  }
  if (first_input > 0) return;
  const bool has_bias = raw.bias.data != nullptr && output < matrix.outputs;
  store_vector(to + matrix.bias_at + output * sizeof(float),
               has_bias ? load_element(raw.bias, 0, raw_output(raw, output)) : 0.0F);
}

// Sends the pieces of one matrix to the card's scratch memory, side by side.
class RawUpload {
 public:
  RawUpload(Stream& stream, const ExpertsSource& source, std::byte* scratch)
      : stream_(stream), source_(source), scratch_(scratch) {}

  std::byte* send(std::span<const std::byte> bytes, bool weights = true) {
    std::byte* const to = scratch_ + offsets_.take(bytes.size());
    if (offsets_.end() > packing_scratch_bytes(source_.shape)) {
      throw Error("the checkpoint's experts differ in type; convert them all to one");
    }
    stream_.upload(bytes, to);
    if (weights && source_.consumed) source_.consumed(bytes);
    return to;
  }

  Tensor send(const HostTensor& tensor, bool weights = true) {
    const int rows = static_cast<int>(tensor.rows);
    const int cols = static_cast<int>(tensor.cols);
    const std::span bytes(tensor.data, size_of(tensor.type) * rows * cols);
    return {send(bytes, weights), tensor.type, rows, cols, cols};
  }

 private:
  Stream& stream_;
  const ExpertsSource& source_;
  std::byte* scratch_;
  Offsets offsets_;
};

RawMatrix send_matrix(RawUpload upload, const ExpertMatrix& from, const PackedMatrix& matrix) {
  RawMatrix raw;
  if (matrix.mxfp4) {
    const std::size_t weights = static_cast<std::size_t>(matrix.outputs) * matrix.inputs;
    expect(
        from.mxfp4_blocks.size() == weights / 2 && from.mxfp4_scales.size() == weights / kMxfp4Run,
        "an expert's blocks and scales have its layer's shape");
    raw.blocks = upload.send(from.mxfp4_blocks);
    raw.scales = upload.send(from.mxfp4_scales);
  } else {
    std::int64_t outputs = 0;
    for (const HostTensor& part : from.parts) {
      expect((from.transposed ? part.rows : part.cols) == matrix.inputs,
             "an expert has its layer's inputs");
      outputs += from.transposed ? part.cols : part.rows;
    }
    expect(outputs == matrix.outputs && from.parts.size() <= 2,
           "an expert has its layer's outputs, in one or two tensors");
    raw.transposed = from.transposed;
    raw.first = upload.send(from.parts[0]);
    if (from.parts.size() > 1) raw.second = upload.send(from.parts[1]);
  }
  if (from.bias.data != nullptr) {
    expect(from.bias.rows * from.bias.cols == matrix.outputs, "each output has a bias");
    raw.bias = upload.send(from.bias, /*weights=*/false);
  }
  return raw;
}

}  // namespace

std::size_t packing_scratch_bytes(const ExpertsShape& shape) {
  // gate_up has the more weights. Either matrix may have the longer bias.
  const std::size_t half = static_cast<std::size_t>(shape.inner) * shape.hidden;
  Offsets offsets;
  offsets.take(shape.type ? half * size_of(*shape.type) : half);
  offsets.take(shape.type ? half * size_of(*shape.type) : 2 * half / kMxfp4Run);
  offsets.take(sizeof(float) * (2 * shape.inner + shape.hidden));
  return offsets.end();
}

void pack_expert(Stream& stream, const ExpertsSource& source, int expert, DType type,
                 std::byte* scratch, std::byte* to) {
  const auto pack_matrix = [&](const ExpertMatrix& from, const PackedMatrix& matrix, int first_up) {
    RawMatrix raw = send_matrix({stream, source, scratch}, from, matrix);
    raw.first_up = first_up;
    const Grid grid{std::int64_t{matrix.panels} * matrix.tiles, kTileFragments * kWarpSize};
    launch("pack an expert", pack_expert_kernel, grid, stream, raw, matrix, type, to);
  };
  const ExpertLayout layout(source.shape);
  const ExpertWeights& weights = source.experts[expert];
  pack_matrix(weights.gate_up, layout.gate_up, source.interleaved ? 0 : source.shape.inner);
  pack_matrix(weights.down, layout.down, 0);
}

}  // namespace oriel::cuda
