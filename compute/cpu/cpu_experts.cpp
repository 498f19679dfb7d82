#include "compute/cpu/cpu_experts.h"

#include <algorithm>
#include <string>

#include "compute/cpu/expert_kernels.h"
#include "compute/cpu/expert_routes.h"
#include "compute/cpu/integer_matrix.h"
#include "compute/cpu/row_kernels.h"
#include "compute/read_float.h"
#include "config/error.h"

namespace oriel::cpu {
namespace {

constexpr int kMaxExperts = 1 << 16;
constexpr int kMaxExpertWidth = 1 << 20;

// A larger batch passes in rounds, which bounds the scratch memory.
constexpr int kRoundRows = 2048;

// A task computes at most this many columns of activations or outputs, for one block of visits.
// Where it can, it leaves several tasks for each thread, so that one held up delays little.
constexpr int kTaskColumns = 512;
constexpr int kExpertTasksPerThread = 6;
constexpr int kFewestExpertTaskWeights = 32 << 10;

// A multiple of every panel's width.
constexpr int kWidestPanel = 64;

// Holds whole panels. An odd number of cache lines spreads the rows over the cache's sets.
constexpr int padded_stride(int columns) { return round_up(columns, kWidestPanel) + 16; }

// A window holds a task's gates or ups or both, at their own columns. Its rows overlap, since only
// a task's columns are in use.
constexpr int kWindowStride = padded_stride(2 * kTaskColumns);

std::size_t window_floats(const ExpertsShape& shape) {
  return padded_stride(2 * shape.inner) + kMatmulBlockRows * kWindowStride;
}

bool in_integers(const ExpertsShape& shape) { return shape.down_integers.bits != 0; }

// Of a visit's quantised input, and later of its quantised activations.
std::size_t quantized_stride(const ExpertsShape& shape) {
  if (!in_integers(shape)) return 0;
  return 64 | std::max(IntegerShape(shape.gate_up_integers, shape.hidden).row_bytes(),
                       IntegerShape(shape.down_integers, shape.inner).row_bytes());
}

std::size_t thread_floats(const ExpertsShape& shape) {
  if (in_integers(shape)) return 2 * window_floats(shape) + sizeof(IntegerScratch) / sizeof(float);
  return 2 * window_floats(shape) + (shape.type ? kMatmulScratchFloats : 0);
}

std::size_t visit_bytes(const ExpertsShape& shape, int rows, int columns) {
  return sizeof(float) * rows * shape.per_token * padded_stride(columns);
}

int panel_width(Isa isa, const ExpertsShape& shape) {
  if (in_integers(shape)) return integer_kernel(isa, /*with_dot_instruction=*/false).width;
  return shape.type ? matmul_kernel(isa).panel.width : expert_kernels(isa).layout.width();
}

ExpertsShape checked_shape(const ExpertsShape& shape) {
  if (shape.per_token < 1 || shape.per_token > shape.experts || shape.experts > kMaxExperts) {
    throw Error("cannot route a token to " + std::to_string(shape.per_token) + " of " +
                std::to_string(shape.experts) +
                " experts; it must visit at least one, of at most " + std::to_string(kMaxExperts));
  }
  for (const int width : {shape.hidden, shape.inner}) {
    if (width < 1 || width > kMaxExpertWidth) {
      throw Error("an expert has a width of " + std::to_string(width) + "; it must be from 1 to " +
                  std::to_string(kMaxExpertWidth));
    }
    if (!shape.type && width % kMxfp4Run != 0) {
      throw Error("an MXFP4 expert has a width of " + std::to_string(width) +
                  "; it must be a multiple of " + std::to_string(kMxfp4Run));
    }
  }
  return shape;
}

struct ExpertLayer {
  std::vector<std::unique_ptr<Matrix>> gate_up;  // For each expert.
  std::vector<std::unique_ptr<Matrix>> down;
  bool interleaved = false;
  Activation activation = Activation::kSilu;
  std::optional<float> swiglu_limit;
  bool normalize = true;
  std::vector<float> scales;
};

class CpuExperts final : public Experts {
 public:
  CpuExperts(Isa isa, std::shared_ptr<ThreadPool> pool, const ExpertsOptions& options)
      : pool_(std::move(pool)),
        matmul_(matmul_kernel(isa)),
        rows_(row_kernels(isa)),
        kernels_(expert_kernels(isa)),
        integers_(integer_kernel(isa, has_dot_instruction(isa))),
        shape_(checked_shape(options.shape)),
        width_(panel_width(isa, shape_)),
        round_rows_(std::clamp(options.max_rows, 1, kRoundRows)),
        routes_(shape_, round_rows_),
        outer_(allocate_host(visit_bytes(shape_, round_rows_, shape_.hidden))),
        inner_(allocate_host(visit_bytes(shape_, round_rows_, shape_.inner))),
        scratch_(pool_->threads(), thread_floats(shape_)),
        quantized_stride_(quantized_stride(shape_)) {
    if (in_integers(shape_)) {
      quantized_ = allocate_host(quantized_stride_ * round_rows_ * shape_.per_token);
    }
    expect(!options.cached_experts, "only a GPU caches experts");
    expect(kWidestPanel % width_ == 0, "a row of scratch memory holds whole panels");
  }

  void load_layer(const ExpertsSource& source) override {
    ExpertLayer layer{.interleaved = source.interleaved,
                      .activation = source.activation,
                      .swiglu_limit = source.swiglu_limit,
                      .normalize = source.normalize,
                      .scales = read_floats(source.expert_scales)};
    expect(std::ssize(source.experts) == shape_.experts &&
               (layer.scales.empty() || layer.scales.size() == source.experts.size()),
           "a layer has weights, and any scale, for each expert");
    for (const ExpertWeights& expert : source.experts) {
      layer.gate_up.push_back(load(source, expert.gate_up, 2 * shape_.inner, shape_.hidden));
      layer.down.push_back(load(source, expert.down, shape_.hidden, shape_.inner,
                                activation_sizes(*layer.gate_up.back(), source.interleaved)));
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
      apply_round(layers_[layer], part(in), part(router_logits), part(out));
    }
  }

  [[nodiscard]] Tensor activations(int row, int choice) const override {
    return inner().slice_rows(routes_.of_row(row)[choice].place, 1);
  }

 private:
  std::unique_ptr<Matrix> load(const ExpertsSource& layer, const ExpertMatrix& source, int outputs,
                               int inputs, std::span<const float> input_sizes = {}) {
    const std::vector<float> bias = read_floats(source.bias);
    if (in_integers(shape_)) {
      auto matrix = std::make_unique<IntegerMatrix>(
          MatrixSource{source.parts, source.transposed, bias, layer.consumed, input_sizes},
          integers_, weights_, *pool_, nullptr);
      expect(matrix->outputs() == outputs && matrix->inputs() == inputs &&
                 matrix->row_bytes() <= quantized_stride_,
             "an expert has its shape and format");
      return matrix;
    }
    if (shape_.type) {
      auto matrix = std::make_unique<PackedMatrix>(
          MatrixSource{source.parts, source.transposed, bias, layer.consumed}, matmul_.panel,
          weights_, *pool_);
      expect(matrix->outputs() == outputs && matrix->inputs() == inputs, "an expert has its shape");
      return matrix;
    }
    auto matrix = std::make_unique<Mxfp4Matrix>(source, outputs, inputs, bias, kernels_.layout,
                                                weights_, *pool_);
    if (layer.consumed) {
      layer.consumed(source.mxfp4_blocks);
      layer.consumed(source.mxfp4_scales);
    }
    return matrix;
  }

  void apply_round(const ExpertLayer& layer, Tensor in, Tensor logits, Tensor out) {
    const std::int64_t row_cost = std::int64_t{shape_.per_token} * shape_.hidden;
    routes_.route(logits, layer.normalize, layer.scales, *pool_);
    pool_->for_each_row(in.rows, row_cost, [&](int row) {
      for (const Visit& visit : routes_.of_row(row)) {
        std::copy_n(row_of(in, row), in.cols, row_of(outer(), visit.place));
      }
    });
    quantize_visits(in.rows, outer(), layer.gate_up);
    for_each_task(shape_.inner, shape_.hidden, [&](VisitBlock block, Range columns, int thread) {
      activate(layer, block, columns, thread);
    });
    quantize_visits(in.rows, inner(), layer.down);
    for_each_task(shape_.hidden, shape_.inner, [&](VisitBlock block, Range columns, int thread) {
      multiply(inner(), block, *layer.down[block.expert], columns, rows_of(outer(), block), thread);
    });
    pool_->for_each_row(in.rows, row_cost, [&](int row) {
      std::fill_n(row_of(out, row), out.cols, 0.0F);
      for (const Visit& visit : routes_.of_row(row)) {
        kernels_.add_weighted(row_of(outer(), visit.place), out.cols, visit.weight,
                              row_of(out, row));
      }
    });
  }

  // Each expert has its own basis, so each visit is quantised apart.
  void quantize_visits(int rows, Tensor visits,
                       const std::vector<std::unique_ptr<Matrix>>& matrices) {
    if (!in_integers(shape_)) return;
    pool_->for_each_row(rows, std::int64_t{2} * shape_.per_token * visits.cols, [&](int row) {
      for (const Visit& visit : routes_.of_row(row)) {
        static_cast<const IntegerMatrix&>(*matrices[visit.expert])
            .quantize(row_of(visits, visit.place),
                      quantized_.data() + visit.place * quantized_stride_);
      }
    });
  }

  // Calls body(block, range, thread) for each block of visits, with ranges of whole panels.
  template <typename Body>
  void for_each_task(int columns, int depth, const Body& body) {
    const std::span blocks = routes_.blocks();
    const auto count = static_cast<int>(blocks.size());
    const int panels = ceil_div(columns, width_);
    const int most = panels / ceil_div(kFewestExpertTaskWeights, width_ * depth);
    const int wanted = std::min(ceil_div(kExpertTasksPerThread * pool_->threads(), count), most);
    const int parts = std::max(wanted, ceil_div(panels, kTaskColumns / width_));
    pool_->run(count * parts, [&](int task, int thread) {
      const Range part = even_part(panels, parts, task % parts);
      body(blocks[task / parts], {part.begin * width_, std::min(part.end * width_, columns)},
           thread);
    });
  }

  // Gates and ups go no further than the thread's own windows.
  void activate(const ExpertLayer& layer, VisitBlock block, Range columns, int thread) const {
    const Matrix& matrix = *layer.gate_up[block.expert];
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
      multiply(outer(), block, matrix, {first_up, shape_.inner + columns.end}, ups, thread);
    }
    for (int r = 0; r < rows; ++r) {
      float* const gate = row_of(gates, r) + first_gate;
      float* const up = row_of(ups, layer.interleaved ? 0 : r) + first_up;
      float* const to = row_of(inner(), block.places.begin + r) + columns.begin;
      if (layer.interleaved) kernels_.split_pairs(gate, columns.size(), gate, up);
      if (layer.swiglu_limit) {
        kernels_.clamped_swiglu(gate, up, columns.size(), *layer.swiglu_limit, to);
      } else {
        rows_.activate(layer.activation, gate, up, columns.size(), to);
      }
    }
  }

  // Computes the panels that cover `columns`.
  void multiply(Tensor visits, VisitBlock block, const Matrix& matrix, Range columns, Tensor out,
                int thread) const {
    const Tensor in = rows_of(visits, block);
    float* const scratch = scratch_.of(thread) + 2 * window_floats(shape_);
    const Range panels{columns.begin / width_, ceil_div(columns.end, width_)};
    if (in_integers(shape_)) {
      const QuantizedRows all{quantized_.data(), quantized_stride_, visits.rows};
      static_cast<const IntegerMatrix&>(matrix).multiply(
          all.slice(block.places), columns, out, *reinterpret_cast<IntegerScratch*>(scratch));
    } else if (shape_.type) {
      matmul_.multiply(in, static_cast<const PackedMatrix&>(matrix), panels, out, scratch);
    } else {
      kernels_.multiply(in, static_cast<const Mxfp4Matrix&>(matrix), panels, out);
    }
  }

  [[nodiscard]] Tensor outer() const { return visit_rows(outer_, shape_.hidden); }
  [[nodiscard]] Tensor inner() const { return visit_rows(inner_, shape_.inner); }
  [[nodiscard]] Tensor visit_rows(const Buffer& buffer, int cols) const {
    return {buffer.data(), DType::kF32, round_rows_ * shape_.per_token, cols, padded_stride(cols)};
  }
  static Tensor rows_of(Tensor all, VisitBlock block) {
    return all.slice_rows(block.places.begin, block.places.size());
  }

  std::shared_ptr<ThreadPool> pool_;
  const MatmulKernel& matmul_;
  const RowKernels& rows_;
  const ExpertKernels& kernels_;
  const IntegerKernel& integers_;
  ExpertsShape shape_;
  int width_;  // Of a panel.
  int round_rows_;
  ExpertRoutes routes_;
  Buffer outer_;  // For each sorted visit, its input and later its output,
  Buffer inner_;  // and its activations.
  PerThread<float> scratch_;
  std::size_t quantized_stride_;
  Buffer quantized_;
  WeightArena weights_;
  std::vector<ExpertLayer> layers_;
};

}  // namespace

ExpertsMemory experts_memory(Isa isa, int threads, const ExpertsShape& shape, int max_rows) {
  const int width = panel_width(isa, checked_shape(shape));
  const auto matrix_bytes = [&](int outputs, int inputs, IntegerFormat integers) {
    if (integers.bits != 0) return IntegerShape(integers, inputs).bytes(outputs, width);
    const std::size_t weights =
        shape.type ? size_of(*shape.type) * round_up(inputs, kDepthStep)
                   : static_cast<std::size_t>(inputs / kMxfp4Run) * (kMxfp4CodeBytes + 1);
    const std::size_t scales = shape.type == DType::kF8 ? ceil_div(inputs, kScaleRun) : 0;
    return (weights + sizeof(float) * (scales + 1)) * round_up(outputs, width);
  };
  const int rows = std::clamp(max_rows, 1, kRoundRows);
  return {matrix_bytes(2 * shape.inner, shape.hidden, shape.gate_up_integers) +
              matrix_bytes(shape.hidden, shape.inner, shape.down_integers),
          quantized_stride(shape) * rows * shape.per_token +
              visit_bytes(shape, rows, shape.hidden) + visit_bytes(shape, rows, shape.inner) +
              sizeof(float) * threads * thread_floats(shape) + ExpertRoutes::bytes(shape, rows)};
}

std::unique_ptr<Experts> make_experts(Isa isa, std::shared_ptr<ThreadPool> pool,
                                      const ExpertsOptions& options) {
  return std::make_unique<CpuExperts>(isa, std::move(pool), options);
}

}  // namespace oriel::cpu
