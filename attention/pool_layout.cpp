#include "attention/pool_layout.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "config/error.h"

namespace oriel {
namespace {

constexpr double kMaxPadding = 0.05;

// One group for each window size, with the full group first.
std::vector<Group> groups_of(std::span<const AttentionShape> layers) {
  std::vector<Position> windows;
  for (const AttentionShape& layer : layers) windows.push_back(layer.window);
  std::ranges::sort(windows);
  windows.erase(std::unique(windows.begin(), windows.end()), windows.end());
  if (windows.size() > kMaxGroups) {
    throw Error("the model's layers use " + std::to_string(windows.size()) +
                " different attention windows; at most " + std::to_string(kMaxGroups) +
                " are supported");
  }
  std::vector<Group> groups;
  groups.reserve(windows.size());
  for (const Position window : windows) {
    groups.push_back({window == 0 ? GroupKind::kFull : GroupKind::kWindow, window, 0});
  }
  return groups;
}

// Packs each group's slabs into blocks in layer order, and returns the worst group's padding.
double pack(PoolLayout& layout) {
  double worst = 0;
  for (int g = 0; g < std::ssize(layout.cache.groups); ++g) {
    Group& group = layout.cache.groups[g];
    int block = 0;
    std::size_t offset = 0;
    std::size_t used = 0;
    for (LayerPlace& layer : layout.layers) {
      if (layer.shape.window != group.window) continue;
      const std::size_t slab = layer.shape.slab_bytes(layout.cache.page_size);
      if (offset + slab > layout.block_bytes) {
        ++block;
        offset = 0;
      }
      layer = {layer.shape, g, block, offset};
      offset += slab;
      used += slab;
    }
    group.blocks_per_page = block + 1;
    const auto taken = static_cast<double>(group.blocks_per_page * layout.block_bytes);
    worst = std::max(worst, 1 - static_cast<double>(used) / taken);
  }
  return worst;
}

}  // namespace

PoolLayout plan_pool_layout(std::span<const AttentionShape> layers, int page_size) {
  expect(!layers.empty(), "a model has layers");
  PoolLayout layout{.cache = {groups_of(layers), page_size, 0}};
  std::size_t unit = 0;
  std::size_t largest = 0;
  std::size_t total = 0;
  for (const AttentionShape& shape : layers) {
    layout.layers.push_back({.shape = shape});
    const std::size_t slab = shape.slab_bytes(page_size);
    unit = std::gcd(unit, slab);
    largest = std::max(largest, slab);
    total += slab;
  }

  // Larger blocks make shorter pages, so search downwards. If none is tight, keep the tightest.
  std::size_t best_bytes = largest;
  double best_padding = 1;
  for (std::size_t bytes = total; bytes >= largest && best_padding >= kMaxPadding; bytes -= unit) {
    layout.block_bytes = bytes;
    if (const double padding = pack(layout); padding < best_padding) {
      best_padding = padding;
      best_bytes = bytes;
    }
  }
  layout.block_bytes = best_bytes;
  pack(layout);
  return layout;
}

}  // namespace oriel
