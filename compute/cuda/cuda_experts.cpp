#include "compute/cuda/cuda_experts.h"

#include <algorithm>
#include <string>
#include <utility>

#include "compute/cuda/expert_kernels.h"
#include "compute/cuda/expert_offload.h"
#include "compute/cuda/expert_packing.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

constexpr int kMostPairs = 1 << 24;

// Where a layer's intermediate results lie in scratch memory, which also serves for loading.
struct ExpertScratch {
  ExpertScratch(const ExpertsShape& shape, const ExpertLayout& layout, int max_rows)
      : inner_cols(layout.gate_up.panels * kPanelOutputs / 2),
        result_cols(layout.down.panels * kPanelOutputs) {
    if (max_rows > kMostPairs / shape.per_token) {
      throw Error("the CUDA back end routes at most " +
                  std::to_string(kMostPairs / shape.per_token) + " tokens in a step, not " +
                  std::to_string(max_rows) + "; lower --max-prefill-length");
    }
    const int pairs = max_rows * shape.per_token;
    Offsets offsets;
    choices = offsets.take(sizeof(std::int32_t) * pairs);
    weights = offsets.take(sizeof(float) * pairs);
    sorted = offsets.take(sizeof(std::int32_t) * pairs);
    counts = offsets.take(sizeof(std::int32_t) * shape.experts);
    groups = offsets.take(sizeof(PairGroup) * most_groups(pairs, shape.experts, kSmallGroup));
    inner = offsets.take(sizeof(std::uint16_t) * pairs * inner_cols);
    results = offsets.take(sizeof(std::uint16_t) * pairs * result_cols);
    bytes = std::max(offsets.end(), packing_scratch_bytes(shape));
  }

  int inner_cols, result_cols;
  std::size_t choices, weights, sorted, counts, groups, inner, results;
  std::size_t bytes;
};

// Small groups read an expert again for every 8 rows, so they serve while few experts have more.
// The choice depends on nothing that offload changes.
int group_size_for(const ExpertsShape& shape, int rows) {
  const bool few = rows <= kSmallGroup || rows * shape.per_token <= shape.experts * kSmallGroup / 2;
  return few ? kSmallGroup : kLargeGroup;
}

class CudaExperts final : public Experts {
 public:
  CudaExperts(CudaDevice& device, const ExpertsOptions& options)
      : stream_(device.stream()),
        type_(device.activation_type()),
        options_(options),
        layout_(options.shape),
        places_(options.shape, layout_, options.max_rows),
        scratch_(allocate_on_card(places_.bytes)) {
    if (options.cached_experts) offload_.emplace(stream_, options, layout_.bytes);
  }

  void load_layer(const ExpertsSource& source) override;
  void apply(int layer, Tensor in, Tensor router_logits, Tensor out) override;

 private:
  struct Layer {
    Buffer experts;  // Empty with offload.
    Gating gating;
    bool normalize = true;
    Buffer scales;
    DType scales_type = DType::kF32;
  };

  template <typename T>
  [[nodiscard]] T* scratch_at(std::size_t offset) const {
    return reinterpret_cast<T*>(scratch_.data() + offset);
  }
  [[nodiscard]] Tensor by_pair(std::size_t offset, int rows, int cols) const {
    return {scratch_.data() + offset, type_, rows * options_.shape.per_token, cols, cols};
  }
  [[nodiscard]] Routing routing_for(const Layer& layer, Tensor logits) const;

  Stream& stream_;
  DType type_;
  ExpertsOptions options_;
  ExpertLayout layout_;
  ExpertScratch places_;
  Buffer scratch_;
  std::vector<Layer> layers_;
  std::optional<ExpertOffload> offload_;
};

void CudaExperts::load_layer(const ExpertsSource& source) {
  const ExpertsShape& shape = source.shape;
  expect(std::ssize(layers_) < options_.layers, "no more layers are loaded than were planned");
  expect(shape.experts == options_.shape.experts && shape.hidden == options_.shape.hidden &&
             shape.inner == options_.shape.inner && shape.type == options_.shape.type &&
             shape.per_token == options_.shape.per_token &&
             std::ssize(source.experts) == shape.experts,
         "every layer's experts have the planned shape");
  Layer layer;
  layer.gating = {source.activation, source.swiglu_limit.has_value(),
                  source.swiglu_limit.value_or(0)};
  layer.normalize = source.normalize;
  if (const HostTensor& scales = source.expert_scales; scales.data != nullptr) {
    expect(scales.rows * scales.cols == shape.experts, "each expert has a scale");
    layer.scales = allocate_on_card(shape.experts * size_of(scales.type));
    layer.scales_type = scales.type;
    stream_.upload({scales.data, layer.scales.bytes()}, layer.scales.data());
  }

  const auto pack = [&](int expert, std::byte* to) {
    pack_expert(stream_, source, expert, type_, scratch_.data(), to);
  };
  if (offload_) {
    offload_->load_layer(pack);
  } else {
    layer.experts = allocate_on_card(shape.experts * layout_.bytes);
    for (int i = 0; i < shape.experts; ++i) pack(i, layer.experts.data() + i * layout_.bytes);
  }
  layers_.push_back(std::move(layer));
}

Routing CudaExperts::routing_for(const Layer& layer, Tensor logits) const {
  return {.logits = logits,
          .per_token = options_.shape.per_token,
          .normalize = layer.normalize,
          .expert_scales = {layer.scales.data(), layer.scales_type, 1, logits.cols, 0},
          .group_size = group_size_for(options_.shape, logits.rows),
          .choices = scratch_at<std::int32_t>(places_.choices),
          .weights = scratch_at<float>(places_.weights),
          .sorted = scratch_at<std::int32_t>(places_.sorted),
          .counts = scratch_at<std::int32_t>(places_.counts),
          .groups = scratch_at<PairGroup>(places_.groups)};
}

void CudaExperts::apply(int layer, Tensor in, Tensor router_logits, Tensor out) {
  const ExpertsShape& shape = options_.shape;
  expect(layer >= 0 && layer < std::ssize(layers_), "a layer is loaded before it is used");
  expect(in.type == type_ && out.type == type_ && router_logits.type == DType::kF32 &&
             in.cols == shape.hidden && out.cols == shape.hidden &&
             router_logits.cols == shape.experts && out.rows == in.rows &&
             router_logits.rows == in.rows && in.rows <= options_.max_rows,
         "the experts' tensors have the planned shapes");
  expect(reinterpret_cast<std::uintptr_t>(in.data) % 16 == 0 && in.stride % 8 == 0,
         "the experts' rows are aligned to 16 bytes");
  if (in.rows == 0) return;

  const Routing routing = routing_for(layers_[layer], router_logits);
  route(stream_, routing);
  const Tensor inner = by_pair(places_.inner, in.rows, places_.inner_cols);
  const Tensor results = by_pair(places_.results, in.rows, places_.result_cols);
  const std::byte* const experts = offload_ ? offload_->slots() : layers_[layer].experts.data();
  const auto compute = [&](const PairGroup* groups, int count) {
    multiply_groups(stream_,
                    {experts, layout_.bytes, layout_.gate_up, groups, routing.sorted, in,
                     shape.per_token, inner, nullptr, layers_[layer].gating},
                    count, routing.group_size);
    multiply_groups(stream_,
                    {experts,
                     layout_.bytes,
                     layout_.down,
                     groups,
                     routing.sorted,
                     inner,
                     1,
                     results,
                     routing.weights,
                     {}},
                    count, routing.group_size);
  };
  if (offload_) {
    offload_->run(layer, routing, compute);
  } else {
    compute(routing.groups, most_groups(inner.rows, shape.experts, routing.group_size));
  }
  sum_pairs(stream_, results, shape.per_token, out);
}

}  // namespace

ExpertsMemory experts_memory(const ExpertsShape& shape, int max_rows) {
  const ExpertLayout layout(shape);
  return {layout.bytes, ExpertScratch(shape, layout, max_rows).bytes};
}

std::unique_ptr<Experts> make_experts(CudaDevice& device, const ExpertsOptions& options) {
  return std::make_unique<CudaExperts>(device, options);
}

}  // namespace oriel::cuda
