#include "runtime/self_test/block_kinds.h"

#include <set>

#include "compute/integer_rows.h"

namespace oriel::self_test {
namespace {

// All that chooses a block's kernels, as a list of numbers.
class BlockKind {
 public:
  explicit BlockKind(const BlockDescription& block) {
    add(block.attention.has_value(), block.recurrent.has_value(), block.mlp.has_value(),
        block.experts.has_value(), block.own_input.has_value());
    add(block.term_scale == 1, block.output_scale == 1);
    if (const auto& layer = block.attention) {
      add(layer->shape.heads, layer->shape.kv_heads, layer->shape.window, layer->rope.dimensions,
          layer->kv_source.has_value(), layer->qkv, layer->output);
    }
    if (const auto& layer = block.recurrent) add(layer->shape.kind, layer->input, layer->output);
    if (const auto& layer = block.mlp) add(layer->up, layer->down);
    if (const auto& layer = block.own_input) add(layer->gate, layer->projection);
    if (const auto& layer = block.experts) {
      add(layer->router, layer->source.experts.front().gate_up.parts);
    }
  }

  bool operator<(const BlockKind& other) const { return numbers_ < other.numbers_; }

 private:
  template <typename... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }
  void add_one(auto number) { numbers_.push_back(static_cast<std::int64_t>(number)); }
  void add_one(const LinearWeights& matrix) { add(matrix.biases.size(), matrix.parts); }
  void add_one(const std::vector<HostTensor>& parts) {
    for (const HostTensor& part : parts) {
      add(part.type, part.rows, part.cols, part.scales.grid_cols, part.integers.bits,
          part.integers.group, input_order(part).empty());
    }
  }

  std::vector<std::int64_t> numbers_;
};

}  // namespace

std::vector<int> one_block_of_each_kind(const ModelDescription& model) {
  std::set<BlockKind> kinds;
  std::set<int> chosen;
  const auto choose = [&](int index) {
    const auto& attention = model.blocks[index].attention;
    chosen.insert(index);
    if (attention && attention->kv_source) chosen.insert(*attention->kv_source);
  };
  const int last = static_cast<int>(model.blocks.size()) - 1;
  for (int i = 0; i < last && kinds.size() < kMostBlockKinds; ++i) {
    if (kinds.emplace(model.blocks[i]).second) choose(i);
  }
  choose(last);
  return {chosen.begin(), chosen.end()};
}

}  // namespace oriel::self_test
