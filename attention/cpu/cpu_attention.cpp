#include "attention/cpu/cpu_attention.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <vector>

#include "attention/cpu/cpu_recurrence.h"
#include "attention/cpu/flash_kernel.h"
#include "attention/cpu/key_index.h"
#include "attention/cpu/page_store.h"
#include "attention/cpu/pool_residence.h"
#include "compute/cpu/cpu_device.h"
#include "compute/cpu/experts/cpu_experts.h"
#include "compute/cpu/rows/row_kernels.h"
#include "compute/cpu/runtime/cpu_diagnostics.h"
#include "compute/cpu/runtime/memory.h"
#include "compute/cpu/runtime/resources.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

constexpr int kDefaultPrefillLength = 512;

// A long task can be *shared*: its segments run on several threads, as in flash-decoding. This many
// floats hold the partials of shared tasks. A task that finds no room runs on one thread.
constexpr std::size_t kSharedPartialFloats = std::size_t{8} << 20;

// A task is shared if it alone is more than 1 / kTasksPerThread of one thread's work.
constexpr int kTasksPerThread = 4;

// Storing an element of a key costs about this many elements of an elementwise operation.
constexpr int kStoreCost = 4;

class CpuAttention final : public PagedAttention {
 public:
  CpuAttention(Isa isa, std::shared_ptr<ThreadPool> threads, const PoolLayout& layout,
               std::byte* pool, const StepLimits& limits)
      : threads_(std::move(threads)),
        flash_(flash_kernel(isa)),
        rows_(row_kernels(isa)),
        pages_(layout, pool),
        residence_(*threads_, layout, pool, limits.max_tokens),
        limits_(limits),
        partials_(allocate_host(kSharedPartialFloats * sizeof(float))) {
    int head_size = 0;
    std::size_t tasks = 0;
    for (const LayerPlace& layer : layout.layers) {
      const AttentionShape& shape = layer.shape;
      expect(shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0, "KV heads divide the heads");
      if (!shape.is_delay) head_size = std::max(head_size, shape.head_size);
      const std::size_t queries =
          static_cast<std::size_t>(limits.max_tokens) * shape.heads / shape.kv_heads;
      tasks = std::max(tasks, queries / kMinTaskQueries + most_runs(shape, limits));
      if (shape.is_index && !index_) index_.emplace(isa, *threads_, pages_, scratch_, limits);
    }
    scratch_ = {threads_->threads(), flash_.scratch_bytes(head_size)};
    tokens_.reserve(limits.max_tokens);
    tasks_.reserve(tasks);
    unfinished_.resize(static_cast<std::size_t>(kTasksPerThread) * threads_->threads());
  }

  void begin_step(const StepPlan& plan, int padded_rows) override {
    expect(padded_rows == 0, "only a GPU pads a step");
    expect(std::ssize(plan.chunks) <= limits_.max_chunks, "a step's chunks are within the limit");
    // An encoder maps its whole pool at load, in a plan with no chunks.
    if (!plan.chunks.empty()) residence_.prepare_for(plan.mapped_blocks);
    pages_.apply(plan);
    chunks_ = plan.chunks;
    tokens_.clear();
    for (const Chunk& chunk : chunks_) {
      expect(std::ssize(tokens_) + chunk.size() <= limits_.max_tokens,
             "a step's tokens are within the limit");
      check_rows(chunk);
      for (Position p = chunk.begin; p < chunk.end; ++p) tokens_.push_back({&chunk, p});
    }
  }

  void attend(const AttentionLayer& layer, Tensor qkv, Tensor rotary, Tensor out) override {
    expect(qkv.rows == std::ssize(tokens_), "attention has a row for each token of the step");
    expect(layer.scale > 0, "attention's scale is positive");
    const LayerPlace& place = pages_.layout().layers.at(layer.index);
    expect(fits(layer, place.shape, qkv), "an attention layer's sinks and input fit its shape");
    store_tokens(layer, place, qkv, rotary);
    if (layer.only_stores) return;
    plan_tasks(layer, place, qkv, out);
    const int heads = place.shape.kv_heads;
    threads_->run(share_long_tasks(heads),
                  [&](int piece, int thread) { run_piece(piece, heads, scratch_.of(thread)); });
  }

  void choose_keys(const AttentionLayer& layer, const IndexInputs& in) override {
    if (index_) index_->choose(layer, in, tokens_);
  }

  void delay(int index, Tensor in, Tensor out) override {
    const LayerPlace& place = pages_.layout().layers.at(index);
    const LayerSlabs slabs = pages_.slabs(place);
    const auto page_of = [&](const Chunk& chunk, Position position) {
      return chunk.rows[place.group][position / slabs.page_size];
    };
    threads_->for_each_row(in.rows, in.cols * kStoreCost, [&](int row) {
      const auto [chunk, position] = tokens_[row];
      flash_.store(row_of(in, row), nullptr, slabs, page_of(*chunk, position), 0,
                   position % slabs.page_size);
    });
    threads_->for_each_row(out.rows, out.cols * kStoreCost, [&](int row) {
      const Chunk& chunk = *tokens_[row].chunk;
      const Position from =
          delayed_from(chunk, pages_.layout().cache.groups[place.group], tokens_[row].position);
      const Half* const stored =
          slabs.of<Half>(page_of(chunk, from), 0).key(from % slabs.page_size);
      std::transform(stored, stored + out.cols, row_of(out, row), [](const Half& value) {
        return read_float(reinterpret_cast<const std::byte*>(&value), DType::kF16);
      });
    });
  }

 private:
  // One FlashTask for each KV head. Threads claim *pieces*: a head's whole task or, if the task is
  // shared, one of its segments.
  struct Task {
    FlashTask flash;
    std::int64_t cost = 0;  // For one head.
    int first_piece = 0;
    // If the task is shared, these are [head][segment][query], and each head's unfinished pieces.
    float* partials = nullptr;
    int* unfinished = nullptr;
  };

  void check_rows(const Chunk& chunk) const {
    if (chunk.size() == 0) return;
    expect(chunk.replay.begin <= chunk.begin, "a chunk does not start before its replay");
    const CacheShape& cache = pages_.layout().cache;
    for (std::size_t g = 0; g < cache.groups.size(); ++g) {
      if (cache.groups[g].kind == GroupKind::kState) continue;
      const int last = (chunk.end - 1) / cache.page_size;
      expect(last < std::ssize(chunk.rows[g]), "a row reaches to its chunk's end");
      for (int page = chunk.begin / cache.page_size; page <= last; ++page) {
        expect(chunk.rows[g][page] != kNullPage, "the null page is never written");
      }
    }
  }

  // A key tile's cache lines hold neighbouring tokens, so a task takes a run of rows. With few
  // runs, it takes only some of their heads.
  void store_tokens(const AttentionLayer& layer, const LayerPlace& place, Tensor qkv,
                    Tensor rotary) {
    if (qkv.rows == 0) return;
    const int runs = std::clamp(threads_->threads() / place.shape.kv_heads,
                                ceil_div(qkv.rows, kKeyTile), qkv.rows);
    const int parts = std::min(ceil_div(threads_->threads(), runs), place.shape.kv_heads);
    const std::int64_t cost =
        std::int64_t{kStoreCost} * ceil_div(qkv.rows, runs) * qkv.cols / parts;
    threads_->for_each_row(runs * parts, cost, [&](int i) {
      const Range rows = even_part(qkv.rows, runs, i / parts);
      const Range heads = even_part(place.shape.kv_heads, parts, i % parts);
      for (int row = rows.begin; row < rows.end; ++row) {
        for (int head = heads.begin; head < heads.end; ++head)
          store_head(layer, place, row, head, row_of(qkv, row), rotary);
      }
    });
  }

  // For one token and KV head, norms and rotates the queries and the key in place, and stores the
  // key and the value.
  void store_head(const AttentionLayer& layer, const LayerPlace& place, int row, int head,
                  float* qkv, Tensor rotary) const {
    const StepToken token = tokens_[row];
    const AttentionShape& shape = place.shape;
    const auto prepare = [&](const Norm& norm, int own) {
      prepare_head(rows_, norm, {layer, shape, rotary}, rotary, row,
                   std::span(qkv + own * shape.head_size, shape.head_size));
    };
    const int group_size = shape.heads / shape.kv_heads;
    for (int i = 0; i < group_size; ++i) prepare(layer.query_norm, head * group_size + i);
    if (layer.shares_kv || (shape.window == 0 && token.position < token.chunk->replay.end)) return;
    prepare(layer.key_norm, shape.heads + head);
    float* const key = qkv + (shape.heads + head) * shape.head_size;
    float* const value = key + shape.kv_heads * shape.head_size;
    if (!layer.value_norm.weight.empty())
      rows_.norm(value, shape.head_size, layer.value_norm, value);
    for (int i = 0; shape.format == KvFormat::kFp8 && i < shape.head_size; ++i) {
      key[i] *= 1 / layer.cache_scales.key;
      if (shape.has_values()) value[i] *= 1 / layer.cache_scales.value;
    }
    const LayerSlabs slabs = pages_.slabs(place);
    const PageId page = token.chunk->rows[place.group][token.position / slabs.page_size];
    flash_.store(key, value, slabs, page, head, token.position % slabs.page_size);
  }

  // Lists the layer's tasks, longest first so that threads finish together.
  void plan_tasks(const AttentionLayer& layer, const LayerPlace& place, Tensor qkv, Tensor out) {
    const CacheScales scales = layer.cache_scales.in(place.shape.format);
    FlashTask task{.slabs = pages_.slabs(place),
                   .group = {place.shape.window > 0 ? GroupKind::kWindow : GroupKind::kFull,
                             place.shape.window},
                   .group_size = place.shape.heads / place.shape.kv_heads,
                   .scale = layer.scale * scales.key,
                   .soft_cap = layer.soft_cap,
                   .value_scale = scales.value,
                   .sinks = layer.sinks.empty() ? nullptr : layer.sinks.data};
    // Larger tasks read the cache less often, but every thread needs several.
    const int share = qkv.rows * place.shape.heads / (kTasksPerThread * threads_->threads());
    const int size =
        std::clamp(share / kMinTaskQueries * kMinTaskQueries, kMinTaskQueries, kMaxTaskQueries);
    tasks_.clear();
    const auto add_tokens = [&](int first_row, int count) {
      task.qkv = qkv.slice_rows(first_row, count);
      task.out = out.slice_rows(first_row, count);
      const int queries = count * task.group_size;
      for (int first = 0; first < queries; first += size) {
        task.queries = {first, std::min(first + size, queries)};
        const std::int64_t cost =
            std::int64_t{task.queries.size()} * task.keys_of(task.queries).size();
        tasks_.push_back({task, cost});
      }
    };
    const Sparsity& sparsity = place.shape.sparsity;
    int row = 0;
    for (const Chunk& chunk : chunks_) {
      task.pages = chunk.rows[place.group];
      for_each_run(chunk, place.shape, [&](const QueryRun& run) {
        const int first_row = row + run.begin - chunk.begin;
        task.begin = run.begin;
        task.first_key = run.first_key;
        task.last_key = run.last_key;
        task.listed = nullptr;
        const int dense = sparsity.dense_tokens(run.begin, run.end);
        add_tokens(first_row, dense);
        for (int i = dense; i < run.end - run.begin; ++i) {
          task.begin = sparsity.keys_at(run.begin + i) - 1;
          task.listed =
              static_cast<const std::int32_t*>(layer.chosen.slice_rows(first_row + i, 1).data);
          add_tokens(first_row + i, 1);
        }
      });
      row += chunk.size();
    }
    std::ranges::sort(tasks_, std::greater(), &Task::cost);
  }

  // Returns the number of pieces.
  int share_long_tasks(int heads) {
    std::int64_t total = 0;
    for (const Task& task : tasks_) total += task.cost * heads;
    const int threads = threads_->threads();
    DeviceSpan<float> room = partials_.as<float>();
    int* counts = unfinished_.data();
    int pieces = 0;
    bool may_share = threads > 1;
    for (Task& task : tasks_) {
      const int segments = task.flash.segments().size();
      const std::size_t floats = segment_floats(task.flash) * segments * heads;
      may_share = may_share && segments > 1 && floats <= room.size &&
                  task.cost * kTasksPerThread * threads > total;
      task.first_piece = pieces;
      pieces += heads * (may_share ? segments : 1);
      if (!may_share) continue;
      task.partials = room.data;
      room = room.subspan(floats, room.size - floats);
      task.unfinished = counts;
      counts = std::fill_n(counts, heads, segments);
    }
    return pieces;
  }

  static std::size_t segment_floats(const FlashTask& task) {
    return static_cast<std::size_t>(task.queries.size()) * partial_floats(task.slabs.value_size);
  }

  // The thread that ends a shared task's last piece merges them all.
  void run_piece(int piece, int heads, std::byte* scratch) const {
    const Task& task = std::ranges::upper_bound(tasks_, piece, {}, &Task::first_piece)[-1];
    FlashTask own = task.flash;
    own.kv_head = (piece - task.first_piece) % heads;
    if (task.partials == nullptr) return flash_.attend(own, scratch);
    const int index = (piece - task.first_piece) / heads;
    const Range segments = own.segments();
    float* const partials = task.partials + segment_floats(own) * segments.size() * own.kv_head;
    flash_.attend_segment(own, segments.begin + index, partials + index * segment_floats(own),
                          scratch);
    if (--std::atomic_ref(task.unfinished[own.kv_head]) == 0) flash_.merge(own, partials);
  }

  std::shared_ptr<ThreadPool> threads_;
  const FlashKernel& flash_;
  const RowKernels& rows_;
  PageStore pages_;
  PoolResidence residence_;
  StepLimits limits_;
  Buffer partials_;
  PerThread<std::byte> scratch_;
  std::optional<KeyIndex> index_;

  std::span<const Chunk> chunks_;
  std::vector<StepToken> tokens_;  // By row of the batch.
  std::vector<Task> tasks_;
  std::vector<int> unfinished_;  // No more heads' tasks than this can be long enough to share.
};

}  // namespace

Backend open_backend(Isa isa, int threads) {
  const auto pool = std::make_shared<ThreadPool>(threads);
  const auto make_attention = [isa, pool](const PoolLayout& layout, std::byte* memory,
                                          const StepLimits& limits) {
    return std::make_unique<CpuAttention>(isa, pool, layout, memory, limits);
  };
  Backend backend{make_device(isa, pool), make_attention, kDefaultPrefillLength};
  backend.make_recurrence = [isa, pool](const PoolLayout& layout, std::byte* memory,
                                        const StepLimits& limits) {
    return make_recurrence(isa, pool, layout, memory, limits);
  };
  backend.experts_memory = [isa, threads](const ExpertsShape& shape, int max_rows) {
    return experts_memory(isa, threads, shape, max_rows);
  };
  backend.make_experts = [isa, pool](const ExpertsOptions& options) {
    return make_experts(isa, pool, options);
  };
  backend.arithmetic = "CPU, " + std::string(display_name(isa));
  backend.diagnostics = make_diagnostics(isa, pool);
  return backend;
}

}  // namespace oriel::cpu

oriel::Backend oriel::open_cpu_backend(std::optional<int> threads) {
  return cpu::open_backend(cpu::default_isa(), threads ? *threads : cpu::usable_threads());
}
