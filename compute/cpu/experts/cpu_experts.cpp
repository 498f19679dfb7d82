#include "compute/cpu/experts/cpu_experts.h"

#include <algorithm>
#include <string>

#include "compute/cpu/experts/expert_kernels.h"
#include "compute/cpu/experts/expert_routes.h"
#include "compute/cpu/matmul/formats.h"
#include "compute/cpu/matmul/matmul_plan.h"
#include "compute/cpu/rows/row_kernels.h"
#include "config/error.h"
#include "weights/formats/gguf/types.h"

namespace oriel::cpu {
namespace {

constexpr int kMaxExpertWidth = 1 << 20;

// A larger batch is processed in rounds of at most this many rows, which bounds the scratch memory.
constexpr int kRoundRows = 2048;

// A call computes at most this many columns of activations or outputs, for one block of routed
// tokens.
constexpr int kTaskColumns = 512;

// This is a multiple of every kernel's panel width.
constexpr int kWidestPanel = 64;

// A row holds whole panels. An odd number of cache lines spreads the rows over the cache's sets.
constexpr int padded_stride(int columns) { return round_up(columns, kWidestPanel) + 16; }

// A *window* is a thread's buffer for one task's gates, ups or both, at the columns that they have
// in the whole matrix. Its rows overlap, which is safe since only the task's columns are written.
constexpr int kWindowStride = padded_stride(2 * kTaskColumns);

std::size_t window_floats(const ExpertsShape& shape) {
  return padded_stride(2 * shape.inner) + kMatmulBlockRows * kWindowStride;
}

std::size_t thread_floats(const ExpertsShape& shape) {
  return 2 * window_floats(shape) + kKernelScratchFloats;
}

// Returns the memory of one expert's two matrices, which share a buffer for their prepared inputs.
MatrixMemory one_expert_memory(Isa isa, const ExpertsShape& shape) {
  MatrixMemory both;
  for (const HostTensor& matrix :
       {HostTensor{nullptr, shape.gate_up, shape.first_outputs(), shape.hidden},
        HostTensor{nullptr, shape.down, shape.hidden, shape.inner}}) {
    const MatrixMemory own = expert_matrix_kernels(matrix.type).memory(isa, {{&matrix, 1}});
    const std::size_t bias = sizeof(float) * matrix.rows;
    both = {both.weights + own.weights + bias, std::max(both.scratch, own.scratch)};
  }
  return both;
}

std::size_t routed_bytes(const ExpertsShape& shape, int rows, int columns) {
  return sizeof(float) * rows * shape.per_token * padded_stride(columns);
}

ExpertsShape checked_shape(const ExpertsShape& shape) {
  if (shape.per_token < 1 || shape.per_token > shape.experts || shape.experts > kMaxExperts) {
    throw Error("cannot route a token to " + std::to_string(shape.per_token) + " of " +
                std::to_string(shape.experts) +
                " experts; it must visit at least one, of at most " + std::to_string(kMaxExperts));
  }
  for (const auto& [width, type] :
       {std::pair{shape.hidden, shape.gate_up}, {shape.inner, shape.down}}) {
    if (width < 1 || width > kMaxExpertWidth) {
      throw Error("an expert has a width of " + std::to_string(width) + "; it must be from 1 to " +
                  std::to_string(kMaxExpertWidth));
    }
    if (type.is(kMxfp4Weights) && width % kMxfp4Run != 0) {
      throw Error("an MXFP4 expert has a width of " + std::to_string(width) +
                  "; it must be a multiple of " + std::to_string(kMxfp4Run));
    }
  }
  return shape;
}

using ExpertMatrices = std::vector<std::unique_ptr<CpuMatrix>>;

struct ExpertLayer {
  ExpertMatrices gate_up;  // For each expert.
  ExpertMatrices down;
  bool interleaved = false;
  Activation activation = Activation::kSilu;
  std::optional<float> swiglu_limit;
  bool normalize = true;
  std::vector<float> scales;
};

class CpuExperts final : public Experts {
 public:
  CpuExperts(Isa isa, std::shared_ptr<ThreadPool> pool, const ExpertsOptions& options)
      : isa_(isa),
        pool_(std::move(pool)),
        rows_(row_kernels(isa)),
        kernels_(expert_kernels(isa)),
        shape_(checked_shape(options.shape)),
        round_rows_(std::clamp(options.max_rows, 1, kRoundRows)),
        routes_(shape_, round_rows_),
        outer_(allocate_host(routed_bytes(shape_, round_rows_, shape_.hidden))),
        inner_(allocate_host(routed_bytes(shape_, round_rows_, shape_.inner))),
        scratch_(pool_->threads(), thread_floats(shape_)),
        prepared_stride_(one_expert_memory(isa, shape_).scratch) {
    if (prepared_stride_ > 0) {
      prepared_ = allocate_host(prepared_stride_ * round_rows_ * shape_.per_token);
    }
    expect(!options.offload, "only a GPU caches experts");
  }

  void load_layer(const ExpertsSource& source) override {
    ExpertLayer layer{.interleaved = source.interleaved,
                      .activation = source.activation,
                      .swiglu_limit = source.swiglu_limit,
                      .normalize = source.normalize,
                      .scales = floats_of(source.expert_scales)};
    expect(std::ssize(source.experts) == shape_.experts &&
               (layer.scales.empty() || layer.scales.size() == source.experts.size()),
           "a layer has weights, and any scale, for each expert");
    for (const ExpertWeights& expert : source.experts) {
      layer.gate_up.push_back(load(source, expert.gate_up, shape_.first_outputs(), shape_.hidden));
      const std::vector<float> sizes =
          shape_.gated ? activation_sizes(*layer.gate_up.back(), source.interleaved)
                       : std::vector<float>();
      layer.down.push_back(load(source, expert.down, shape_.hidden, shape_.inner, sizes));
    }
    layers_.push_back(std::move(layer));
  }

  void apply(int layer, Tensor in, Tensor router_logits, Tensor out) override {
    expect(layer >= 0 && layer < std::ssize(layers_), "a layer of experts is loaded");
    expect(in.cols == shape_.hidden && out.cols == shape_.hidden && out.rows == in.rows &&
               router_logits.cols == shape_.experts && router_logits.rows == in.rows,
           "the experts' shapes agree");
    const int rounds = ceil_div(in.rows, round_rows_);
    for (int round = 0; round < rounds; ++round) {
      const Range rows = even_part(in.rows, rounds, round);
      const auto part = [&](Tensor all) { return all.slice_rows(rows.begin, rows.size()); };
      routes_.route(part(router_logits), layers_[layer].normalize, layers_[layer].scales, *pool_);
      run(layers_[layer], part(in));
      combine(part(out));
    }
  }

  [[nodiscard]] Tensor activations(int row, int choice) const override {
    return inner().slice_rows(routes_.of_row(row)[choice].place, 1);
  }

 private:
  std::unique_ptr<CpuMatrix> load(const ExpertsSource& layer, const ExpertMatrix& source,
                                  int outputs, int inputs,
                                  std::span<const float> input_sizes = {}) {
    const std::vector<float> bias = floats_of(source.bias);
    std::unique_ptr<CpuMatrix> matrix =
        expert_matrix_kernels(
            gguf::shared_type(source.parts.front().type, source.parts.back().type))
            .load(isa_, {source.parts, source.transposed, bias, layer.consumed, input_sizes},
                  weights_, *pool_);
    expect(matrix->outputs() == outputs && matrix->inputs() == inputs &&
               matrix->prepared_bytes() <= prepared_stride_,
           "an expert has its shape and format");
    expect(kWidestPanel % matrix->panel_width() == 0, "a row of scratch memory holds whole panels");
    return matrix;
  }

  // Leaves each routed token's result in its row of outer().
  void run(const ExpertLayer& layer, Tensor in) {
    for_each_routed(in.rows, 2 * shape_.hidden, [&](int row, const RoutedToken& token) {
      if (!prepare(*layer.gate_up[token.expert], row_of(in, row), token))
        std::copy_n(row_of(in, row), in.cols, row_of(outer(), token.place));
    });
    for_each_task(*layer.gate_up.front(), shape_.inner,
                  [&](RoutedBlock block, Range columns, int thread) {
                    activate(layer, block, columns, thread);
                  });
    if (prepared_stride_ > 0) {
      for_each_routed(in.rows, 2 * shape_.inner, [&](int /*row*/, const RoutedToken& token) {
        prepare(*layer.down[token.expert], row_of(inner(), token.place), token);
      });
    }
    for_each_task(*layer.down.front(), shape_.hidden,
                  [&](RoutedBlock block, Range columns, int thread) {
                    multiply(inner(), block, *layer.down[block.expert], columns,
                             rows_of(outer(), block), thread);
                  });
  }

  void combine(Tensor out) {
    pool_->for_each_row(out.rows, std::int64_t{shape_.per_token} * shape_.hidden, [&](int row) {
      std::fill_n(row_of(out, row), out.cols, 0.0F);
      for (const RoutedToken& token : routes_.of_row(row)) {
        kernels_.add_weighted(row_of(outer(), token.place), out.cols, token.weight,
                              row_of(out, row));
      }
    });
  }

  template <typename Body>
  void for_each_routed(int rows, int cost, const Body& body) {
    pool_->for_each_row(rows * shape_.per_token, cost, [&](int i) {
      const int row = i / shape_.per_token;
      body(row, routes_.of_row(row)[i % shape_.per_token]);
    });
  }

  // Experts may prepare their inputs differently, so a row is prepared once for each expert.
  // Returns false if the matrix reads its rows as they are.
  bool prepare(const CpuMatrix& matrix, const float* in, const RoutedToken& token) const {
    if (matrix.prepared_bytes() == 0) return false;
    matrix.prepare(in, prepared().row(token.place));
    return true;
  }

  // Calls body(block, range, thread) for each block of routed tokens, with ranges of whole panels.
  // Each expert's matrix is laid out as `sample` is. A panel counts for as many cells as its block
  // has rows, and some for reading it, so threads get equal work however uneven the experts are.
  template <typename Body>
  void for_each_task(const CpuMatrix& sample, int columns, const Body& body) {
    const int width = sample.panel_width();
    const int panels = ceil_div(columns, width);
    const std::span blocks = routes_.blocks();
    const auto cells_before = [&](const RoutedBlock& block) {
      return (block.places.begin + (&block - blocks.data()) * kRowsOfReading) * panels;
    };
    const auto panel_cells = [](const RoutedBlock& block) {
      return block.places.size() + kRowsOfReading;
    };
    const std::int64_t all =
        cells_before(blocks.back()) + std::int64_t{panels} * panel_cells(blocks.back());
    const Shares shares(all, std::int64_t{width} * sample.inputs(),
                        all / std::ssize(blocks) / panels, pool_->threads());
    pool_->run(shares.tasks(), [&](int task, int thread) {
      const Cells own = shares.of_task(task);
      for (auto block = std::ranges::upper_bound(blocks, own.begin, {}, cells_before) - 1;
           block != blocks.end() && cells_before(*block) < own.end; ++block) {
        const auto panel_at = [&](std::int64_t cell) {
          return static_cast<int>(std::clamp<std::int64_t>(
              (cell - cells_before(*block)) / panel_cells(*block), 0, panels));
        };
        for_each_even_part(
            {panel_at(own.begin), panel_at(own.end)}, kTaskColumns / width, [&](Range part) {
              body(*block, {part.begin * width, std::min(part.end * width, columns)}, thread);
            });
      }
    });
  }

  // Computes a task's activations. The gates and ups stay in the thread's own windows.
  void activate(const ExpertLayer& layer, RoutedBlock block, Range columns, int thread) const {
    const CpuMatrix& matrix = *layer.gate_up[block.expert];
    const int rows = block.places.size();
    const Tensor gates{scratch_.of(thread), DType::kF32, rows, matrix.outputs(), kWindowStride};
    Tensor ups = gates;
    ups.data = scratch_.of(thread) + window_floats(shape_);
    const int first_gate = layer.interleaved ? 2 * columns.begin : columns.begin;
    const int first_up = shape_.inner + columns.begin;
    if (layer.interleaved) {
      multiply(outer(), block, matrix, {first_gate, 2 * columns.end}, gates, thread);
    } else {
      multiply(outer(), block, matrix, columns, gates, thread);
      if (shape_.gated)
        multiply(outer(), block, matrix, {first_up, shape_.inner + columns.end}, ups, thread);
    }
    for (int r = 0; r < rows; ++r) {
      float* const gate = row_of(gates, r) + first_gate;
      float* const up = row_of(ups, layer.interleaved ? 0 : r) + first_up;
      float* const to = row_of(inner(), block.places.begin + r) + columns.begin;
      if (layer.interleaved) kernels_.split_pairs(gate, columns.size(), gate, up);
      if (!shape_.gated) {
        rows_.activate(Activation::kSquaredRelu, gate, nullptr, columns.size(), to);
      } else if (layer.swiglu_limit) {
        kernels_.clamped_swiglu(gate, up, columns.size(), *layer.swiglu_limit, to);
      } else {
        rows_.activate(layer.activation, gate, up, columns.size(), to);
      }
    }
  }

  // Computes the panels that cover `columns`.
  void multiply(Tensor routed, RoutedBlock block, const CpuMatrix& matrix, Range columns,
                Tensor out, int thread) const {
    matrix.multiply(rows_of(routed, block), prepared().slice(block.places), columns, out,
                    scratch_.of(thread) + 2 * window_floats(shape_));
  }

  [[nodiscard]] PreparedRows prepared() const {
    return {prepared_.data(), prepared_stride_, round_rows_ * shape_.per_token};
  }
  [[nodiscard]] Tensor outer() const { return routed_rows(outer_, shape_.hidden); }
  [[nodiscard]] Tensor inner() const { return routed_rows(inner_, shape_.inner); }
  [[nodiscard]] Tensor routed_rows(const Buffer& buffer, int cols) const {
    return {buffer.data(), DType::kF32, round_rows_ * shape_.per_token, cols, padded_stride(cols)};
  }
  static Tensor rows_of(Tensor all, RoutedBlock block) {
    return all.slice_rows(block.places.begin, block.places.size());
  }

  Isa isa_;
  std::shared_ptr<ThreadPool> pool_;
  const RowKernels& rows_;
  const ExpertKernels& kernels_;
  ExpertsShape shape_;
  int round_rows_;
  ExpertRoutes routes_;
  // Each sorted routed token's input, unless that is prepared, and later its output.
  Buffer outer_;
  Buffer inner_;  // Each sorted routed token's activations.
  PerThread<float> scratch_;
  std::size_t prepared_stride_;
  Buffer prepared_;
  WeightArena weights_;
  std::vector<ExpertLayer> layers_;
};

}  // namespace

ExpertsMemory experts_memory(Isa isa, int threads, const ExpertsShape& shape, int max_rows) {
  const MatrixMemory expert = one_expert_memory(isa, checked_shape(shape));
  const int rows = std::clamp(max_rows, 1, kRoundRows);
  return {expert.weights,
          expert.scratch * rows * shape.per_token + routed_bytes(shape, rows, shape.hidden) +
              routed_bytes(shape, rows, shape.inner) +
              sizeof(float) * threads * thread_floats(shape) + ExpertRoutes::bytes(shape, rows)};
}

std::unique_ptr<Experts> make_experts(Isa isa, std::shared_ptr<ThreadPool> pool,
                                      const ExpertsOptions& options) {
  return std::make_unique<CpuExperts>(isa, std::move(pool), options);
}

}  // namespace oriel::cpu
