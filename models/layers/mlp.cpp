#include "models/layers/mlp.h"

#include "models/loading/loader.h"
#include "models/loading/precision.h"
#include "models/loading/shard.h"

namespace oriel {
namespace {

LinearWeights up_before(const LinearWeights& down, LinearWeights up) {
  up.gated = up.outputs() == 2 * down.inputs();
  return up;
}

LinearWeights down_after(const Linear& up, LinearWeights down) {
  if (up.outputs() == 2 * down.inputs()) down.input_sizes = activation_sizes(up.matrix());
  return down;
}

class LoadedMlp final : public LoadedLayer {
 public:
  LoadedMlp(const Mlp& source, Loader& loader)
      : up_(loader.load(up_before(source.down, source.up))),
        down_(loader.load(down_after(up_, source.down))),
        activation_(source.activation) {
    if (source.output_gate) output_gate_ = loader.load(*source.output_gate);
  }

  void finish(const Pass& pass, Tensor in, Tensor out) const override {
    const Tensor gate = output_gate_ ? output_gate_->apply(pass, in, kScalars) : Tensor{};
    const Tensor activated = pass.scratch(kNarrow, down_.inputs());
    up_.apply(pass, activation_, in, activated);
    down_.apply(pass, activated, out);
    if (output_gate_) pass.ops.gate(Gate::kSigmoid, gate, out);
  }

 private:
  Linear up_;
  Linear down_;
  Activation activation_;
  std::optional<Linear> output_gate_;
};

}  // namespace

void Mlp::list_needs(LayerNeeds& needs) const {
  needs.add_projections(up, down);
  if (!output_gate) return;
  needs.matrices.push_back(&*output_gate);
  needs.add_scratch(kScalars, 1);
}

void Mlp::shard(const Shard& shard) {
  const int width = down.inputs();
  std::vector<Run> runs{
      shard.my_columns(width, input_unit(down.parts, kLeastColumns), "its MLP's width")};
  if (up.outputs() == 2 * width) runs.push_back(runs.front().from(width));
  up = outputs_in(up, runs);
  shard.keep_inputs(down, runs.front());
}

void Mlp::choose_precision(const Precision& precision) {
  // The last block gets an extra bit, since no later layer can make up for its errors.
  const int more = precision.in_last_block ? 1 : 0;
  precision.ask(up.parts, more);
  precision.ask(down.parts, more + 1);
  up.input_sizes = precision.input_sizes;
}

std::unique_ptr<LoadedLayer> Mlp::load(Loader& loader) const {
  return std::make_unique<LoadedMlp>(*this, loader);
}

}  // namespace oriel
