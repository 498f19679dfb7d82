#include "compute/cuda/expert_kernels.h"

#include "compute/cuda/activation.cuh"
#include "compute/cuda/elements.cuh"
#include "compute/cuda/expert_tiles.cuh"

namespace oriel::cuda {
namespace {

constexpr int kProductWarps = 8;
constexpr int kProductThreads = kProductWarps * kWarpSize;

// Sums leave their fragments through shared memory, as [row][output]. The padding spreads a warp's
// stores over all the banks.
constexpr int kSumsStride = kPanelOutputs + 4;
constexpr int kSumsFloats = kSmallGroup * kSumsStride;

__device__ __forceinline__ const std::byte* expert_of(const ExpertProduct& product,
                                                      const PairGroup& group) {
  return product.experts + group.place * product.expert_bytes;
}

template <bool kMxfp4>
__device__ __forceinline__ const std::byte* tiles_of(const ExpertProduct& product,
                                                     const PairGroup& group, int panel) {
  return expert_of(product, group) + product.matrix.tiles_at +
         std::int64_t{panel} * product.matrix.tiles * expert_tile_bytes(kMxfp4);
}

// Null past the end of the group.
__device__ __forceinline__ const std::byte* input_of(const ExpertProduct& product,
                                                     const PairGroup& group, int row) {
  if (row >= group.count) return nullptr;
  const int pair = load_vector<std::int32_t>(product.sorted + group.first + row);
  return address_of(product.in, pair / product.pairs_per_row, 0);
}

__device__ __forceinline__ void share_sums(const PanelSums& sums, float* to) {
  to += lane_index() % 4 * 2 * kSumsStride + lane_index() / 4;
#pragma unroll
  for (int i = 0; i < 8; ++i) to[i % 2 * kSumsStride + i / 2 * 8] = sums.at[i / 4][i % 4];
}

__device__ __forceinline__ float gated(const Gating& gating, float gate, float up) {
  constexpr float kSharpness = 1.702F;
  if (!gating.clamped) return activation_of(gating.activation, gate) * up;
  const float limit = gating.limit;
  gate = gate > limit ? limit : gate;
  up = up > limit ? limit : up < -limit ? -limit : up;
  return __fdividef(gate, 1 + expf(-kSharpness * gate)) * (up + 1);
}

// By a warp: adds up `parts` arrays of shared sums for a panel's first `rows` rows, counted from
// `first_row` of the group, and writes the results. A lane takes four neighbouring outputs.
template <DType T>
__device__ __forceinline__ void finish_rows(const ExpertProduct& product, const PairGroup& group,
                                            int panel, int first_row, int rows, const float* sums,
                                            int parts) {
  constexpr int kLanesInRow = kPanelOutputs / kQuad;
  const int col = lane_index() % kLanesInRow * kQuad;
  const int output = panel * kPanelOutputs + col;
  const auto bias = load_vector<float4>(expert_of(product, group) + product.matrix.bias_at +
                                        output * sizeof(float));
#pragma unroll 1
  for (int row = lane_index() / kLanesInRow; row < rows; row += kWarpSize / kLanesInRow) {
    const int pair = load_vector<std::int32_t>(product.sorted + group.first + first_row + row);
    float4 sum = bias;
#pragma unroll 1
    for (int part = 0; part < parts; ++part) {
      const auto more =
          *reinterpret_cast<const float4*>(sums + part * kSumsFloats + row * kSumsStride + col);
      sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
    }
    if (product.weights == nullptr) {
      store_vector(
          address_of(product.out, pair, output / 2),
          pack<T>(gated(product.gating, sum.x, sum.y), gated(product.gating, sum.z, sum.w)));
    } else {
      const auto weight = load_vector<float>(product.weights + pair);
      store_vector(
          address_of(product.out, pair, output),
          uint2{pack<T>(weight * sum.x, weight * sum.y), pack<T>(weight * sum.z, weight * sum.w)});
    }
  }
}

// Tiles that a warp of the small kernel asks for before it uses any.
constexpr int tiles_in_flight(bool mxfp4) { return mxfp4 ? 4 : 2; }

// For few rows, where only the weights' bandwidth counts. A block takes one panel and up to 8 rows,
// and its warps share out the tiles, which go straight from memory to registers.
template <DType T, bool kMxfp4>
__global__ void __launch_bounds__(kProductThreads, 3) small_groups_kernel(ExpertProduct product) {
  constexpr int kInFlight = tiles_in_flight(kMxfp4);
  const auto group = load_vector<PairGroup>(product.groups + block_index() / product.matrix.panels);
  if (group.count == 0) return;
  const int panel = block_index() % product.matrix.panels;
  const int warps = block_threads() / kWarpSize;
  const std::byte* const tiles = tiles_of<kMxfp4>(product, group, panel);
  const std::byte* const row = input_of(product, group, lane_index() / 4);

  PanelSums sums{};
#pragma unroll 1
  for (int first = warp_index() * kInFlight; first < product.matrix.tiles;
       first += warps * kInFlight) {
    StoredTile<kMxfp4> stored[kInFlight];
    uint4 inputs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      // Past the panel's end, its last tile meets zeros, which keeps this free of branches.
      const int tile = min(first + i, product.matrix.tiles - 1);
      stored[i] = load_stored_tile<kMxfp4, false>(tiles + tile * expert_tile_bytes(kMxfp4));
      const int col = (first + i) * kTileInputs + lane_index() % 4 * kLaneInputs;
      inputs[i] =
          row != nullptr && col < product.in.cols ? load_vector<uint4>(row + 2 * col) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      multiply_tile<T>(sums, unpack_tile<T>(stored[i]), inputs[i]);
    }
  }

  auto* const shared = reinterpret_cast<float*>(shared_memory());
  share_sums(sums, shared + warp_index() * kSumsFloats);
  __syncthreads();
  if (warp_index() == 0) finish_rows<T>(product, group, panel, 0, group.count, shared, warps);
}

// The large kernel's shared memory is a ring of stages. A stage holds 64 inputs: of each row, and
// then as two tiles for each warp.
template <bool kMxfp4>
struct ProductStage {
  static constexpr int kCount = kMxfp4 ? 4 : 2;  // As many as the smallest card has room for.
  static constexpr int kInputs = 2 * kTileInputs;
  static constexpr int kChunksInRow = kInputs / kLaneInputs;
  static constexpr int kRowsBytes = kLargeGroup * kChunksInRow * kLaneBytes;
  static constexpr int kPanelBytes = 2 * expert_tile_bytes(kMxfp4);
  static constexpr int kBytes = kRowsBytes + kProductWarps * kPanelBytes;

  __device__ explicit ProductStage(int step) : start(shared_memory() + step % kCount * kBytes) {}

  // Odd rows have their halves swapped, so that the two rows of one access use different banks.
  __device__ std::byte* chunk(int row, int index) const {
    return start + (row * kChunksInRow + (index ^ (row % 2 * 4))) * kLaneBytes;
  }
  __device__ std::byte* my_tiles() const { return start + kRowsBytes + warp_index() * kPanelBytes; }

  std::byte* start;
};

// Rows are copied, multiplied or skipped in bands of this many.
constexpr int kBandRows = 32;
constexpr int kBands = kLargeGroup / kBandRows;
constexpr int kSumsInBand = kBandRows / kSmallGroup;

// What one thread copies: a chunk of one row in each band, and its share of its warp's tiles. An
// absent row is left as it is, since it reaches only its own sums.
struct StageSources {
  const std::byte* rows[kBands];
  const std::byte* tiles;  // Null if the warp has no panel.
  int cols;
};

template <bool kMxfp4>
__device__ __forceinline__ void start_stage(const StageSources& sources, int step) {
  using Stage = ProductStage<kMxfp4>;
  static_assert(kProductThreads == kBandRows * Stage::kChunksInRow);
  const Stage stage(step);
  const int chunk = thread_index() % Stage::kChunksInRow;
  const int col = step * Stage::kInputs + chunk * kLaneInputs;
  const bool present = col < sources.cols;
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    if (sources.rows[band] == nullptr) continue;
    copy_async(stage.chunk(band * kBandRows + thread_index() / Stage::kChunksInRow, chunk),
               sources.rows[band] + (present ? 2 * col : 0), present);
  }
  if (sources.tiles == nullptr) return;
#pragma unroll
  for (int done = 0; done < Stage::kPanelBytes; done += kWarpBytes) {
    const int offset = done + lane_index() * kLaneBytes;
    if (offset >= Stage::kPanelBytes) continue;
    copy_async(stage.my_tiles() + offset, sources.tiles + step * Stage::kPanelBytes + offset, true);
  }
}

template <DType T, bool kMxfp4>
__device__ __forceinline__ void multiply_stage(PanelSums (&sums)[kBands][kSumsInBand], int step,
                                               int rows) {
  const ProductStage<kMxfp4> stage(step);
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    const TileFragments tile = unpack_tile<T>(
        load_stored_tile<kMxfp4, true>(stage.my_tiles() + half * expert_tile_bytes(kMxfp4)));
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      if (band * kBandRows >= rows) continue;
#pragma unroll
      for (int i = 0; i < kSumsInBand; ++i) {
        const int row = band * kBandRows + i * kSmallGroup + lane_index() / 4;
        multiply_tile<T>(sums[band][i], tile,
                         load_from<true, uint4>(stage.chunk(row, half * 4 + lane_index() % 4)));
      }
    }
  }
}

// For many rows. A block takes 8 panels and up to 128 rows. Each warp has one panel and all the
// rows, so that a weight is unpacked once and every warp is busy however few rows the group has.
template <DType T, bool kMxfp4>
__global__ void __launch_bounds__(kProductThreads, 1) large_groups_kernel(ExpertProduct product) {
  using Stage = ProductStage<kMxfp4>;
  const int blocks = divide_up(product.matrix.panels, kProductWarps);
  const auto group = load_vector<PairGroup>(product.groups + block_index() / blocks);
  if (group.count == 0) return;
  const int panel = block_index() % blocks * kProductWarps + warp_index();
  const bool has_panel = panel < product.matrix.panels;
  StageSources sources{
      {}, has_panel ? tiles_of<kMxfp4>(product, group, panel) : nullptr, product.in.cols};
#pragma unroll
  for (int band = 0; band < kBands; ++band) {
    sources.rows[band] =
        input_of(product, group, band * kBandRows + thread_index() / Stage::kChunksInRow);
  }

  // Every turn commits a group of copies, if only an empty one, so that the wait can count them.
  constexpr int kAhead = Stage::kCount - 1;
  const int steps = product.matrix.tiles / 2;
  PanelSums sums[kBands][kSumsInBand] = {};
#pragma unroll 1
  for (int step = -kAhead; step < steps; ++step) {
    wait_for_older_copies<kAhead - 1>();
    __syncthreads();  // This step's stage is whole, and the last step's has been read.
    if (step + kAhead < steps) start_stage<kMxfp4>(sources, step + kAhead);
    commit_copies();
    if (step >= 0 && has_panel) multiply_stage<T, kMxfp4>(sums, step, group.count);
  }
  __syncthreads();  // The stages give way to the sums.
  if (!has_panel) return;

  auto* const shared =
      reinterpret_cast<float*>(shared_memory()) + warp_index() * kSumsInBand * kSumsFloats;
#pragma unroll 1
  for (int first = 0; first < group.count; first += kBandRows) {
    // Registers cannot be indexed at run time.
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      if (band * kBandRows != first) continue;
#pragma unroll
      for (int i = 0; i < kSumsInBand; ++i) share_sums(sums[band][i], shared + i * kSumsFloats);
    }
    __syncwarp();
    finish_rows<T>(product, group, panel, first, min(kBandRows, group.count - first), shared, 1);
    __syncwarp();
  }
}

template <DType T, bool kMxfp4>
void launch_product(const Stream& stream, const ExpertProduct& product, std::int64_t groups,
                    int group_size) {
  const PackedMatrix& matrix = product.matrix;
  if (group_size == kSmallGroup) {
    const int threads =
        threads_for(divide_up(matrix.tiles, tiles_in_flight(kMxfp4)) * kWarpSize, kProductThreads);
    const Grid grid{groups * matrix.panels, threads, sizeof(float) * kProductWarps * kSumsFloats};
    launch("multiply by experts", small_groups_kernel<T, kMxfp4>, grid, stream, product);
  } else {
    const Grid grid{groups * divide_up(matrix.panels, kProductWarps), kProductThreads,
                    ProductStage<kMxfp4>::kCount * ProductStage<kMxfp4>::kBytes};
    launch("multiply by experts", large_groups_kernel<T, kMxfp4>, grid, stream, product);
  }
}

}  // namespace

void multiply_groups(const Stream& stream, const ExpertProduct& product, int groups,
                     int group_size) {
  expect(group_size == kSmallGroup || group_size == kLargeGroup, "a group's size has a kernel");
  const bool mxfp4 = product.matrix.mxfp4;
  const auto start =
      product.in.type == DType::kBF16
          ? (mxfp4 ? launch_product<DType::kBF16, true> : launch_product<DType::kBF16, false>)
          : (mxfp4 ? launch_product<DType::kF16, true> : launch_product<DType::kF16, false>);
  start(stream, product, groups, group_size);
}

}  // namespace oriel::cuda
