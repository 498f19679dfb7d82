#include "attention/pool_layout.h"

#include <random>

#include "tests/support/catch.h"

namespace oriel {
namespace {

TEST_CASE("a model with one kind of layer has pages of one block and no padding") {
  const PoolLayout layout = plan_pool_layout(std::vector<AttentionShape>(30, {9, 3, 64, 0}), 16);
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
      shape = {8, one_size ? 2 : 1 << random() % 3, 64, static_cast<Position>(random() % 4 * 128)};
    }
    CAPTURE(model);
    const PoolLayout layout = plan_pool_layout(shapes, page_size);
    REQUIRE(layout.layers.size() == shapes.size());
    std::vector<std::size_t> used(layout.cache.groups.size());
    std::vector<std::size_t> end(layout.cache.groups.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const LayerPlace& layer = layout.layers[i];
      const Group& group = layout.cache.groups.at(layer.group);
      const std::size_t slab = shapes[i].slab_bytes(page_size);
      const std::size_t start = layer.block * layout.block_bytes + layer.offset;
      REQUIRE(group.window == shapes[i].window);
      REQUIRE(group.kind == (group.window == 0 ? GroupKind::kFull : GroupKind::kWindow));
      REQUIRE(layer.block < group.blocks_per_page);
      REQUIRE(layer.offset + slab <= layout.block_bytes);
      REQUIRE(start >= end[layer.group]);
      end[layer.group] = start + slab;
      used[layer.group] += slab;
    }
    // A slab is never split, so slabs of several sizes may have no tight packing.
    for (std::size_t g = 0; one_size && g < used.size(); ++g) {
      CHECK(used[g] > 0.95 * layout.cache.groups[g].blocks_per_page * layout.block_bytes);
    }
  }
}

TEST_CASE("a model with too many window sizes is refused with both numbers") {
  std::vector<AttentionShape> shapes;
  for (Position window = 0; window < 5; ++window) shapes.push_back({1, 1, 8, window});
  CHECK_THROWS_WITH(plan_pool_layout(shapes, 16),
                    ContainsSubstring("use 5 different") && ContainsSubstring("at most 4"));
}

}  // namespace
}  // namespace oriel
