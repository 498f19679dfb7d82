// How layers are packed into the pool's blocks, for random models and for published ones.
#include "attention/pool_layout.h"

#include <random>

#include "tests/support/catch.h"

namespace oriel {
namespace {

TEST_CASE("a model with one kind of layer has pages of one block and no padding") {
  const PoolLayout layout =
      plan_pool_layout(std::vector<AttentionShape>(30, {9, 3, 64, 0}), {}, 16);
  REQUIRE(layout.cache.groups.size() == 1);
  CHECK(layout.cache.groups[0].kind == GroupKind::kFull);
  CHECK(layout.cache.groups[0].blocks_per_page == 1);
  CHECK(layout.block_bytes == 30 * 3 * 64 * 16 * 2 * 2);
  CHECK(layout.pool_bytes() == layout.block_bytes);
}

TEST_CASE("in any mix of windows, slabs lie apart inside their page and waste under 5%") {
  std::mt19937 random(1);
  for (int model = 0; model < 200; ++model) {
    const int page_size = 1 + static_cast<int>(random() % 32);
    const bool one_size = model % 2 == 0;
    std::vector<AttentionShape> shapes(1 + random() % 40);
    for (AttentionShape& shape : shapes) {
      shape = {8, 1 << random() % 3, one_size ? 64 : 32 + 16 * static_cast<int>(random() % 3),
               static_cast<Position>(random() % 4 * 128)};
    }
    CAPTURE(model);
    const PoolLayout layout = plan_pool_layout(shapes, {}, page_size);
    REQUIRE(layout.layers.size() == shapes.size());
    std::vector<std::size_t> used(layout.cache.groups.size());
    std::vector<std::size_t> end(layout.cache.groups.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const LayerPlace& layer = layout.layers[i];
      const Group& group = layout.cache.groups.at(layer.group);
      const std::size_t bytes = shapes[i].kv_head_bytes(page_size);
      REQUIRE(group.window == shapes[i].window);
      REQUIRE(group.kind == (group.window == 0 ? GroupKind::kFull : GroupKind::kWindow));
      for (int h = 0; h < shapes[i].kv_heads; ++h) {
        const HeadPlace head = layer.slab.of(h);
        const std::size_t start = head.block * layout.block_bytes + head.index * bytes;
        REQUIRE(head.block < group.blocks_per_page);
        REQUIRE((head.index + 1) * bytes <= layout.block_bytes);
        REQUIRE(start >= end[layer.group]);
        end[layer.group] = start + bytes;
        used[layer.group] += bytes;
      }
    }
    // A head is never split, so heads of several sizes may have no tight packing.
    for (std::size_t g = 0; one_size && g < used.size(); ++g) {
      CHECK(used[g] > 0.95 * layout.cache.groups[g].blocks_per_page * layout.block_bytes);
    }
  }
}

// Published models: their full layers, window layers and recurrent layers.
struct RealModel {
  const char* name = "";
  std::vector<AttentionShape> full;
  std::vector<AttentionShape> window;
  std::vector<RecurrentShape> recurrent;
};

std::vector<RealModel> real_models() {
  const auto layers = [](int count, AttentionShape shape) { return std::vector(count, shape); };
  const auto delta = [](int count, int heads) {
    return std::vector(count, RecurrentShape{RecurrenceKind::kGatedDelta, heads, 16, 128, 128, 4});
  };
  const auto mamba = [](int count, int heads, int size) {
    return std::vector(count, RecurrentShape{RecurrenceKind::kMamba2, heads, 1, 128, size, 4});
  };
  return {{"Qwen3.5 0.8B", layers(6, {8, 2, 256}), {}, delta(18, 16)},
          {"Qwen3.5 9B", layers(8, {16, 4, 256}), {}, delta(24, 32)},
          {"Qwen3.5 27B", layers(16, {24, 4, 256}), {}, delta(48, 48)},
          {"Qwen3.5 35B-A3B", layers(10, {16, 2, 256}), {}, delta(30, 32)},
          {"Granite 4 H 350M", layers(4, {12, 4, 64}), {}, mamba(28, 48, 32)},
          {"Granite 4 H Micro", layers(4, {32, 8, 64}), {}, mamba(36, 64, 64)},
          {"Granite 4 H Small", layers(4, {32, 8, 128}), {}, mamba(36, 128, 64)},
          {"no attention", {}, {}, mamba(24, 24, 64)},
          {"Gemma 4 E2B", layers(3, {8, 1, 512}), layers(12, {8, 1, 256, 512}), {}},
          {"Gemma 4 E4B", layers(4, {8, 2, 512}), layers(20, {8, 2, 256, 512}), {}},
          {"Gemma 4 26B-A4B", layers(5, {16, 2, 512}), layers(25, {16, 8, 256, 1024}), {}},
          {"Gemma 4 31B", layers(10, {32, 4, 512}), layers(50, {32, 16, 256, 1024}), {}}};
}

TEST_CASE("real hybrids and Gemma 4 waste under 5% of any page, at any page size") {
  for (const RealModel& model : real_models()) {
    std::vector<AttentionShape> shapes = model.window;
    shapes.insert(shapes.end(), model.full.begin(), model.full.end());
    for (const int page_size : {1, 2, 7, 16, 64, 256}) {
      CAPTURE(model.name, page_size);
      const PoolLayout layout = plan_pool_layout(shapes, model.recurrent, page_size);
      std::vector<std::size_t> needed(layout.cache.groups.size());
      for (const LayerPlace& layer : layout.layers) {
        needed.at(layer.group) += layer.shape.slab_bytes(page_size);
      }
      REQUIRE(layout.states.size() == model.recurrent.size());
      for (const auto& [shape, first_float] : layout.states) {
        REQUIRE(layout.cache.groups.at(layout.state_group()).kind == GroupKind::kState);
        REQUIRE(first_float * sizeof(float) == needed.back());
        needed.back() += sizeof(float) * (shape.heads * shape.key_size * shape.value_size +
                                          (shape.conv_width - 1) * shape.conv_channels());
      }
      for (std::size_t g = 0; g < needed.size(); ++g) {
        const std::size_t page = layout.cache.groups[g].blocks_per_page * layout.block_bytes;
        CHECK(needed[g] <= page);
        CHECK(needed[g] > 0.95 * page);
      }
    }
  }
}

TEST_CASE("a model with too many window sizes is refused with both numbers") {
  std::vector<AttentionShape> shapes(5);
  for (Position window = 0; window < 5; ++window) shapes[window] = {1, 1, 8, window};
  CHECK_THROWS_WITH(plan_pool_layout(shapes, {}, 16),
                    ContainsSubstring("use 5 different") && ContainsSubstring("at most 4"));
}

}  // namespace
}  // namespace oriel
