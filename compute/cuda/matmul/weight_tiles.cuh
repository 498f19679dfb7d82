// Moves a tile of weights from global memory to shared memory, and unpacks it into mma's operands.
//
// Weights are mma's A and rows of activations are its B, so that eight rows fill an instruction. A
// tile is used in two halves of 32 inputs, and a half is two instructions. Of a half, lane l needs
// four pairs of weights from each side of the panel: pair p is inputs 8 * p + 2 * (l % 4) + {0, 1}
// of output l / 4.
//
// Each packed format has a Codec, which says how a lane's pairs lie in 32-bit words, and how a word
// and a scale become pairs of the activation type. A packed tile is [half][lane][side][word], then
// scales for each l / 4. To add a format, write its Codec and its case in weight_packing.cu.
#pragma once

#include "compute/cuda/launch.cuh"
#include "compute/cuda/matmul/weight_layout.h"
#include "compute/cuda/ptx.cuh"

namespace oriel::cuda {

inline constexpr int kHalfPairs = 4;
inline constexpr int kRowChunks = kTileInputs / kChunkInputs;
inline constexpr std::uint32_t kSignBits = 0x80008000;

// Returns a chunk's offset in a 16-bit tile. The XOR swizzle avoids bank conflicts in ldmatrix.
__device__ __forceinline__ int swizzled_chunk(int row, int chunk) {
  return row * kTileRowBytes + (chunk ^ (row & (kRowChunks - 1))) * kChunkBytes;
}

__device__ __forceinline__ std::uint32_t shifted_left(std::uint32_t bits, int by) {
  return by >= 0 ? bits << by : bits >> -by;
}

// The float codecs move a small float's bits to their places in a wider float. The result is its
// value times a tiny power of two, even for subnormal codes, and the scale undoes that factor.
template <TileFormat F>
struct Codec;

// A word has two pairs, one in its odd bytes and one in its even bytes. A tile stores an output's
// block scale divided by that output's largest scale, and the largest multiplies the sum in fp32.
// So scales by tensor or by channel cost no rounding.
template <>
struct Codec<TileFormat::kFp8> {
  static constexpr int kWords = 2;

  __device__ static std::uint32_t encode(std::uint32_t first, std::uint32_t second, int pair) {
    return (first | second << 16) << (pair % 2 == 0 ? 8 : 0);
  }
  __device__ static constexpr float scale_factor(DType type) {
    return type == DType::kBF16 ? 0x1p120F : 0x1p8F;
  }

  template <DType T>
  __device__ static std::uint32_t scale_of(std::uint32_t scales, int /*half*/, int side) {
    return (scales >> 16 * side & 0xffff) * 0x00010001U;
  }
  template <DType T>
  __device__ static std::uint32_t decode(std::uint32_t word, int pair, std::uint32_t scale) {
    const std::uint32_t top = pair % 2 == 0 ? word : word << 8;
    const std::uint32_t size = (top & 0x7f007f00U) >> (T == DType::kBF16 ? 4 : 1);
    return multiply_pairs<T>((top & kSignBits) | size, scale);
  }
};

// A word has four pairs, whose bits are spread so that eleven instructions put them all in place.
// There is a scale byte for each half and side. In bf16 that byte is the exponent of a factor that
// leaves weights 2^64 too small, so that large scales fit; sum_factor() restores the rest.
template <>
struct Codec<TileFormat::kMxfp4> {
  static constexpr int kWords = 1;

  __device__ static constexpr int size_shift(int pair) { return pair < 3 ? 3 * pair : -3; }
  __device__ static constexpr int sign_shift(int pair) { return pair < 2 ? 3 * pair : pair - 1; }

  __device__ static std::uint32_t encode(std::uint32_t first, std::uint32_t second, int pair) {
    const std::uint32_t codes = first | second << 16;
    return (codes & 0x00070007U) << (6 - size_shift(pair)) | (codes & 0x00080008U)
                                                                 << (12 - sign_shift(pair));
  }
  __device__ static std::uint8_t encode_scale(DType type, int scale) {
    return static_cast<std::uint8_t>(type == DType::kBF16 ? min(scale + 62, 255) : scale);
  }
  __device__ static constexpr float sum_factor(DType type) {
    return type == DType::kBF16 ? 0x1p64F : 1;
  }

  template <DType T>
  __device__ static std::uint32_t scale_of(std::uint32_t scales, int half, int side) {
    const std::uint32_t scale = scales >> 8 * (2 * half + side) & 0xff;
    if constexpr (T == DType::kBF16) {
      return scale * 0x00800080U;
    } else {
      return pack<T>(__uint_as_float(scale << 23), __uint_as_float(scale << 23));
    }
  }
  template <DType T>
  __device__ static std::uint32_t decode(std::uint32_t word, int pair, std::uint32_t scale) {
    constexpr int kMore = T == DType::kBF16 ? 0 : 3;
    const std::uint32_t tiny =
        (shifted_left(word, size_shift(pair) + kMore) & 0x01c001c0U << kMore) |
        (word << sign_shift(pair) & kSignBits);
    // f16 cannot hold 2^14 times the scale in one factor, so it multiplies twice.
    return multiply_pairs<T>(T == DType::kBF16 ? tiny : multiply_pairs<T>(tiny, 0x74007400), scale);
  }
};

// An integer up to 255, read as bf16 or f16 bits, equals itself times the smallest subnormal. So
// one FMA gives code - zero exactly, times a power of two. A group's scale multiplies the sum of
// each half in fp32, so no weight is ever rounded.
template <int kBits>
struct IntegerCodec {
  static constexpr int kWords = kBits / 4;

  __device__ static constexpr int shift(int pair) { return pair * kBits % 16; }
  __device__ static std::uint32_t encode(std::uint32_t first, std::uint32_t second, int pair) {
    return (first | second << 16) << shift(pair);
  }

  // Returns two copies of the type's largest power of two, divided by 2^`less`.
  template <DType T>
  __device__ static constexpr std::uint32_t lift(int less) {
    return (T == DType::kBF16 ? 0x7f00U - (less << 7) : 0x7800U - (less << 10)) * 0x00010001U;
  }
  template <DType T>
  __device__ static std::uint32_t minus_zero(std::uint32_t zeros, int side) {
    return multiply_pairs<T>(__byte_perm(zeros, 0, side == 0 ? 0x4040 : 0x4141),
                             lift<T>(0) | kSignBits);
  }
  // An upper nibble is not shifted down, but multiplied by a lift that is 16 times smaller.
  template <DType T>
  __device__ static std::uint32_t decode(std::uint32_t word, int pair, std::uint32_t minus_zero) {
    const int place = shift(pair) % 8;
    const std::uint32_t mask = ((1U << kBits) - 1) * 0x00010001U << place;
    const std::uint32_t tiny = kBits == 8 && shift(pair) == 8
                                   ? __byte_perm(word, 0, 0x4341)
                                   : word >> (shift(pair) - place) & mask;
    return multiply_pairs<T>(tiny, lift<T>(place), minus_zero);
  }
};
template <>
struct Codec<TileFormat::kInt8> : IntegerCodec<8> {};
template <>
struct Codec<TileFormat::kInt4> : IntegerCodec<4> {};

// This undoes the power of two that IntegerCodec leaves. It is folded into each output's scale.
__device__ constexpr float integer_sum_factor(DType type) {
  return type == DType::kBF16 ? 0x1p6F : 0x1p9F;
}

// These locate an output's scale and zero point in a group. `line` is its index within its side.
__device__ constexpr int scale_offset(int line, int side) { return 2 * (2 * line + side); }
__device__ constexpr int zero_offset(int line, int side) {
  return 4 * kPanelSide + 2 * line + side;
}

template <TileFormat F>
__device__ __forceinline__ int words_offset(int half, int lane, int side) {
  return ((half * kWarpSize + lane) * 2 + side) * Codec<F>::kWords * 4;
}

// The A operands of a half's two mma instructions.
struct HalfTile {
  std::uint32_t at[2][4];
  float scales[2];  // Integer formats have a group scale for each side.
};

// A whole warp calls this, to unpack half of a tile that is in shared memory.
template <DType T, TileFormat F>
__device__ __forceinline__ HalfTile unpack_half(const std::byte* tile, int half) {
  const int lane = lane_index();
  HalfTile weights;
  if constexpr (F == TileFormat::kPlain) {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      load_matrices(weights.at[k], tile + swizzled_chunk(lane % 16, half * 4 + k * 2 + lane / 16));
    }
  } else {
    constexpr int kWords = Codec<F>::kWords;
    struct alignas(8 * kWords) Words {
      std::uint32_t at[2][kWords];
    };
    const auto words = *reinterpret_cast<const Words*>(tile + words_offset<F>(half, lane, 0));
    const std::byte* const group = tile + code_bytes(F) + (is_integer(F) ? half * kGroupBytes : 0);
    const auto scales = *reinterpret_cast<const std::uint32_t*>(group + scale_offset(lane / 4, 0));
    const std::uint32_t zeros =
        is_integer(F) ? *reinterpret_cast<const std::uint16_t*>(group + zero_offset(lane / 4, 0))
                      : 0;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      std::uint32_t term;
      if constexpr (is_integer(F)) {
        weights.scales[side] = widen<DType::kF16>(static_cast<std::uint16_t>(scales >> 16 * side));
        term = Codec<F>::template minus_zero<T>(zeros, side);
      } else {
        term = Codec<F>::template scale_of<T>(scales, half, side);
      }
#pragma unroll
      for (int pair = 0; pair < kHalfPairs; ++pair) {
        weights.at[pair / 2][pair % 2 * 2 + side] =
            Codec<F>::template decode<T>(words.at[side][pair * kWords / kHalfPairs], pair, term);
      }
    }
  }
  return weights;
}

__device__ __forceinline__ void add_scaled(float (&sums)[4], const HalfTile& weights,
                                           const float (&unscaled)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = fmaf(unscaled[i], weights.scales[i / 2], sums[i]);
}

// Multiplies a half by eight rows, which `rows` holds as mma's B, and adds the result to `sums`.
template <DType T, TileFormat F>
__device__ __forceinline__ void multiply_half(float (&sums)[4], const HalfTile& weights,
                                              const std::uint32_t (&rows)[4]) {
  float unscaled[4] = {};
  float(&to)[4] = is_integer(F) ? unscaled : sums;
  mma<T>(to, weights.at[0], rows[0], rows[1]);
  mma<T>(to, weights.at[1], rows[2], rows[3]);
  if constexpr (is_integer(F)) add_scaled(sums, weights, unscaled);
}

// Dequantises one weight of an integer matrix, whose layout's offsets count from `memory`.
template <TileFormat F>
__device__ float integer_weight(const std::byte* memory, const WeightLayout& matrix, DType type,
                                int output, int input) {
  const int side = output / matrix.half();
  const int panel = output % matrix.half() / kPanelSide;
  const int line = output % matrix.half() % kPanelSide;
  const int half = input / kHalfInputs;
  const int pair = input % kHalfInputs / 8;
  const std::byte* const weights = memory + matrix.weights_at;
  const auto word =
      load_vector<std::uint32_t>(weights + matrix.tile_offset(panel, half / 2) +
                                 words_offset<F>(half % 2, line * 4 + input % 8 / 2, side) +
                                 pair * Codec<F>::kWords / kHalfPairs * 4);
  const int code =
      word >> (Codec<F>::shift(pair) + input % 2 * 16) & ((1 << 4 * Codec<F>::kWords) - 1);
  const std::byte* const group = weights + matrix.group_offset(panel, half >> matrix.group_shift);
  const float scale =
      widen<DType::kF16>(load_vector<std::uint16_t>(group + scale_offset(line, side))) *
      load_vector<float>(memory + matrix.scales_at + sizeof(float) * output);
  return scale / integer_sum_factor(type) *
         static_cast<float>(code - load_vector<std::uint8_t>(group + zero_offset(line, side)));
}

// One lane's part in copying a panel's tiles to shared memory, one after another from `first_tile`.
// The warp's reads coalesce into whole cache lines.
template <TileFormat F>
class PanelCopier {
 public:
  __device__ PanelCopier(const std::byte* memory, const WeightLayout& matrix, int panel,
                         int first_tile)
      : from_(memory + matrix.weights_at) {
    const int lane = lane_index();
    if constexpr (F == TileFormat::kPlain) {
      const int col = first_tile * kTileInputs + lane % kRowChunks * kChunkInputs;
      from_ += 2 * (std::int64_t{panel * kPanelSide + lane / kRowChunks} * matrix.stride() + col);
      inputs_left_ = matrix.inputs - col;
    } else {
      if constexpr (is_integer(F)) {
        groups_ = from_ + matrix.group_offset(panel, 0) + lane % kGroupChunks * kChunkBytes;
        half_ = 2 * first_tile + lane / kGroupChunks;
      }
      from_ += matrix.tile_offset(panel, first_tile) + lane * kChunkBytes;
    }
  }

  __device__ void start_next(const WeightLayout& matrix, std::byte* to) {
    const int lane = lane_index();
    if constexpr (F == TileFormat::kPlain) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const std::int64_t rows = i % 2 * 4 + i / 2 * matrix.half();
        copy_weights_async(to + i / 2 * kPanelSide * kTileRowBytes +
                               swizzled_chunk(i % 2 * 4 + lane / kRowChunks, lane % kRowChunks),
                           from_ + 2 * rows * matrix.stride(), inputs_left_ > 0);
      }
      from_ += kTileRowBytes;
      inputs_left_ -= kTileInputs;
    } else if constexpr (is_integer(F)) {
#pragma unroll
      for (int done = 0; done < code_bytes(F); done += kWarpSize * kChunkBytes) {
        copy_weights_async(to + done + lane * kChunkBytes, from_ + done, true);
      }
      if (lane < 2 * kGroupChunks) {
        copy_weights_async(to + code_bytes(F) + lane * kChunkBytes,
                           groups_ + (half_ >> matrix.group_shift) * kGroupBytes, true);
      }
      from_ += code_bytes(F);
      half_ += 2;
    } else {
#pragma unroll
      for (int done = 0; done < tile_bytes(F); done += kWarpSize * kChunkBytes) {
        if (done < code_bytes(F) || lane < (tile_bytes(F) - done) / kChunkBytes) {
          copy_weights_async(to + done + lane * kChunkBytes, from_ + done, true);
        }
      }
      from_ += tile_bytes(F);
    }
  }

 private:
  static constexpr int kGroupChunks = kGroupBytes / kChunkBytes;

  const std::byte* from_;
  int inputs_left_ = 0;
  const std::byte* groups_ = nullptr;
  int half_ = 0;  // The half-tile whose group this lane copies next, counted along the panel.
};

}  // namespace oriel::cuda
