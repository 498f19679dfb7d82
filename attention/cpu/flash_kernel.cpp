// A tile is up to kTileQueries queries against one segment. Scores are [query][key], computed
// kTileVectors vectors of keys at a time, with one multiply-add for each dimension in order. The
// weighted values are [query][dimension], computed kTileVectors vectors of dimensions at a time,
// with one multiply-add for each key in order. A key that a query does not see has weight 0, and a
// key that no query of the tile sees has its value left unread.
#include "attention/cpu/flash_kernel.h"

#include <algorithm>

#include "attention/cpu/segment_view.h"
#include "compute/cpu/dispatch.h"
#include "compute/cpu/row_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/cpu/flash_kernel.cpp"
#include <hwy/foreach_target.h>

#include "compute/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oriel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileQueries = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int kScoreStride = kSegmentKeys + kTileVectors * kLanes;  // The last step may overshoot.

// Indexes of keys count from the segment's start.
struct Tile {
  const SegmentView* view = nullptr;
  int head_size = 0;
  Range keys;
  const float* queries[kTileQueries] = {};
  float* scores = nullptr;
  float* partials = nullptr;
};

int round_down_to_vector(int index) { return index / kLanes * kLanes; }

Range keys_in_segment(Range keys, int segment) {
  const int first = segment * kSegmentKeys;
  return {std::max(keys.begin - first, 0), std::min(keys.end - first, kSegmentKeys)};
}

// A token's heads lie side by side, in the order of their KV heads.
float* head_of(Tensor tensor, const FlashTask& task, int query) {
  const int head = task.kv_head * task.group_size + query % task.group_size;
  return row_of(tensor, query / task.group_size) + head * task.slabs.head_size;
}

template <int Queries, int Vectors>
HWY_INLINE void clear(Vec (&sums)[Queries][Vectors]) {
  ORIEL_UNROLL for (int q = 0; q < Queries; ++q) {
    ORIEL_UNROLL for (int v = 0; v < Vectors; ++v) sums[q][v] = splat(0);
  }
}

template <int Vectors>
HWY_INLINE void add_scaled(float factor, const Vec (&vectors)[Vectors], Vec (&sums)[Vectors]) {
  const Vec x = splat(factor);
  ORIEL_UNROLL for (int v = 0; v < Vectors; ++v) sums[v] = hn::MulAdd(x, vectors[v], sums[v]);
}

template <int Queries, int Vectors>
HWY_INLINE void store_rows(const Vec (&sums)[Queries][Vectors], float* to, int stride) {
  ORIEL_UNROLL for (int q = 0; q < Queries; ++q) {
    ORIEL_UNROLL for (int v = 0; v < Vectors; ++v) store(sums[q][v], to + q * stride + v * kLanes);
  }
}

template <int Queries>
void score_keys(const Tile& tile) {
  const int last = round_down_to_vector(tile.keys.end - 1);
  for (int first = round_down_to_vector(tile.keys.begin); first <= last;
       first += kTileVectors * kLanes) {
    const Half* columns[kTileVectors];
    ORIEL_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      columns[v] = tile.view->key_column(std::min(first + v * kLanes, last));
    }
    Vec sums[Queries][kTileVectors];
    clear(sums);
    for (std::ptrdiff_t d = 0; d < tile.head_size; ++d) {
      Vec keys[kTileVectors];
      ORIEL_UNROLL for (int v = 0; v < kTileVectors; ++v) keys[v] =
          load_f16(columns[v] + d * kKeyTile);
      ORIEL_UNROLL for (int q = 0; q < Queries; ++q) add_scaled(tile.queries[q][d], keys, sums[q]);
    }
    store_rows(sums, tile.scores + first, kScoreStride);
  }
}

// Turns one query's scores into weights in place, and records their peak and total.
void weigh(const FlashTask& task, Range tile_keys, Range seen, float* scores, float* summary) {
  const int first = round_down_to_vector(tile_keys.begin);
  const Vec begin = splat(static_cast<float>(seen.begin));
  const Vec end = splat(static_cast<float>(seen.end));
  const Vec scale = splat(task.scale);
  const float cap = task.soft_cap;
  Vec index = hn::Iota(Floats(), static_cast<float>(first));
  Vec peaks = splat(std::numeric_limits<float>::lowest());
  for (int i = first; i < tile_keys.end; i += kLanes) {
    Vec score = hn::Mul(load(scores + i), scale);
    if (cap > 0) score = soft_capped(score, cap);
    score =
        hn::IfThenElse(hn::And(hn::Ge(index, begin), hn::Lt(index, end)), score, splat(-kInfinity));
    store(score, scores + i);
    peaks = hn::Max(peaks, score);
    index = hn::Add(index, splat(kLanes));
  }
  const float peak = max_of_lanes(peaks);
  Vec total = splat(0);
  for (int i = first; i < tile_keys.end; i += kLanes) {
    const Vec weight = exp_nonpositive(hn::Sub(load(scores + i), splat(peak)));
    store(weight, scores + i);
    total = hn::Add(total, weight);
  }
  summary[0] = peak;
  summary[1] = sum_of_lanes(total);
}

template <int Queries, int Vectors = kTileVectors>
void sum_values(const Tile& tile, int dimension = 0) {
  const Half* const* const rows = tile.view->values();
  for (; dimension + Vectors * kLanes <= padded_head_size(tile.head_size);
       dimension += Vectors * kLanes) {
    Vec sums[Queries][Vectors];
    clear(sums);
    for (std::ptrdiff_t key = tile.keys.begin; key < tile.keys.end; ++key) {
      Vec values[Vectors];
      ORIEL_UNROLL for (int v = 0; v < Vectors; ++v) values[v] =
          load_f16(rows[key] + dimension + v * kLanes);
      ORIEL_UNROLL for (int q = 0; q < Queries; ++q) {
        add_scaled(tile.scores[q * kScoreStride + key], values, sums[q]);
      }
    }
    store_rows(sums, tile.partials + dimension, partial_floats(tile.head_size));
  }
  if constexpr (Vectors * kLanes > 16) sum_values<Queries, Vectors / 2>(tile, dimension);
}

template <int Queries = kTileQueries>
void attend_tile(const FlashTask& task, Range queries, int segment, Tile& tile) {
  if constexpr (Queries > 1) {
    if (queries.size() < Queries) return attend_tile<Queries - 1>(task, queries, segment, tile);
  }
  for (int q = 0; q < Queries; ++q) tile.queries[q] = head_of(task.qkv, task, queries.begin + q);
  score_keys<Queries>(tile);
  for (int q = 0; q < Queries; ++q) {
    const Range seen =
        keys_in_segment(task.keys_of({queries.begin + q, queries.begin + q + 1}), segment);
    float* const summary =
        tile.partials + q * partial_floats(tile.head_size) + padded_head_size(tile.head_size);
    weigh(task, tile.keys, seen, tile.scores + q * kScoreStride, summary);
  }
  sum_values<Queries>(tile);
}

// Scratch memory holds the scores, the view's copies, and two partials for each query.
constexpr std::size_t kScoreBytes = sizeof(float) * kTileQueries * round_up(kScoreStride, 16);

std::size_t segment_scratch_bytes(int head_size) {
  return kScoreBytes + SegmentView::scratch_halves(head_size) * sizeof(Half);
}

std::size_t scratch_bytes(int head_size) {
  return segment_scratch_bytes(head_size) +
         sizeof(float) * 2 * kMaxTaskQueries * partial_floats(head_size);
}

// A query that sees nothing of the segment gets a partial whose total weight is 0.
void attend_segment(const FlashTask& task, int segment, float* partials, std::byte* scratch) {
  const int head_size = task.slabs.head_size;
  const int stride = partial_floats(head_size);
  const Range keys = keys_in_segment(task.keys_of(task.queries), segment);
  const int first = segment * kSegmentKeys;
  const SegmentView view(task, {first + keys.begin, first + keys.end},
                         reinterpret_cast<Half*>(scratch + kScoreBytes));
  Tile tile{.view = &view, .head_size = head_size, .scores = reinterpret_cast<float*>(scratch)};
  const int tiles = ceil_div(task.queries.size(), kTileQueries);
  for (int t = 0; t < tiles; ++t) {
    const Range part = even_part(task.queries.size(), tiles, t);
    const Range queries{task.queries.begin + part.begin, task.queries.begin + part.end};
    tile.keys = keys_in_segment(task.keys_of(queries), segment);
    tile.partials = partials + part.begin * stride;
    if (tile.keys.size() > 0) {
      attend_tile(task, queries, segment, tile);
    } else {
      std::fill_n(tile.partials, part.size() * stride, 0.0F);
    }
  }
}

// Folds a later segment's partials into the running ones.
void fold(const FlashTask& task, const float* later, float* running) {
  const int padded = padded_head_size(task.slabs.head_size);
  const int stride = partial_floats(task.slabs.head_size);
  for (int q = 0; q < task.queries.size(); ++q, later += stride, running += stride) {
    if (later[padded + 1] == 0) continue;
    if (running[padded + 1] == 0) {
      std::copy_n(later, stride, running);
      continue;
    }
    const float peak = std::max(running[padded], later[padded]);
    const Vec old_factor = exp_nonpositive(splat(running[padded] - peak));
    const Vec new_factor = exp_nonpositive(splat(later[padded] - peak));
    for (int i = 0; i < padded; i += kLanes) {
      store(hn::MulAdd(load(later + i), new_factor, hn::Mul(load(running + i), old_factor)),
            running + i);
    }
    running[padded] = peak;
    running[padded + 1] =
        running[padded + 1] * hn::GetLane(old_factor) + later[padded + 1] * hn::GetLane(new_factor);
  }
}

void write_output(const FlashTask& task, const float* partial) {
  const int head_size = task.slabs.head_size;
  for (int q = task.queries.begin; q < task.queries.end;
       ++q, partial += partial_floats(head_size)) {
    float* const out = head_of(task.out, task, q);
    const Vec factor = splat(1 / partial[padded_head_size(head_size) + 1]);
    for (int i = 0; i < head_size; i += kLanes) {
      // Terms of weight 0 can change the sign of a zero sum, and nothing else. Adding 0 clears it.
      store_up_to(hn::Add(hn::Mul(load(partial + i), factor), splat(0)), out + i, head_size - i);
    }
  }
}

void attend(const FlashTask& task, std::byte* scratch) {
  const int head_size = task.slabs.head_size;
  auto* const running = reinterpret_cast<float*>(scratch + segment_scratch_bytes(head_size));
  float* const later = running + task.queries.size() * partial_floats(head_size);
  const Range segments = task.segments();
  attend_segment(task, segments.begin, running, scratch);
  for (int segment = segments.begin + 1; segment < segments.end; ++segment) {
    attend_segment(task, segment, later, scratch);
    fold(task, later, running);
  }
  write_output(task, running);
}

void merge(const FlashTask& task, float* partials) {
  const std::size_t stride = task.queries.size() * partial_floats(task.slabs.head_size);
  for (int i = 1; i < task.segments().size(); ++i) fold(task, partials + i * stride, partials);
  write_output(task, partials);
}

void store_strided_f16(const float* from, int count, Half* to, int stride) {
  constexpr float kLargestHalf = 65504;
  for (int i = 0; i < count; i += kLanes) {
    Vec x = load_up_to(from + i, count - i);
    x = hn::IfThenElse(hn::Gt(hn::Abs(x), splat(kLargestHalf)),
                       hn::CopySign(splat(kLargestHalf), x), x);
    hwy::float16_t halves[kLanes];
    hn::StoreU(hn::DemoteTo(Halves(), x), Halves(), halves);
    if (stride == 1 && count - i >= kLanes) {
      std::memcpy(to + i, halves, sizeof halves);
      continue;
    }
    for (int lane = 0; lane < std::min(kLanes, count - i); ++lane) {
      std::memcpy(to + (i + lane) * stride, halves + lane, sizeof(Half));
    }
  }
}

void store_slot(const float* key, const float* value, HeadSlab slab, int slot) {
  store_strided_f16(key, slab.head_size, slab.key(slot), slab.key_stride(slot));
  store_strided_f16(value, slab.head_size, slab.value(slot), 1);
}

constexpr FlashKernel kKernel{scratch_bytes, store_slot, attend, attend_segment, merge};

}  // namespace
}  // namespace oriel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const oriel::cpu::FlashKernel& oriel::cpu::flash_kernel(Isa isa) {
  return *ORIEL_FOR_ISA(isa, kKernel);
}
#endif
