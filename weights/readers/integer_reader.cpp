// Finds and checks the tensors in which AWQ, GPTQ and compressed-tensors keep a linear layer. Their
// shapes give the layer's bits and its group size, so the config's lists of layers are not read.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "weights/readers/integer_settings.h"
#include "weights/readers/packed_integers.h"

namespace oriel {
namespace {

constexpr std::string_view kWeightSuffix = "weight";

// Returns "lm_head." for "lm_head.weight".
std::string layer_of(const std::string& name) {
  return name.substr(0, name.size() - kWeightSuffix.size());
}

bool is_all(std::span<const std::byte> bytes, int value) {
  return std::ranges::all_of(bytes, [&](std::byte b) { return std::to_integer<int>(b) == value; });
}

class IntegerLayerReader {
 public:
  IntegerLayerReader(const TensorStore& tensors, const Quantization& settings, std::string at,
                     int outputs, int inputs)
      : tensors_(tensors),
        settings_(settings),
        at_(std::move(at)),
        layer_{.outputs = outputs, .inputs = inputs} {}

  HostTensor read() {
    const bool compressed = settings_.packing == IntegerPacking::kCompressed;
    if (compressed) {
      read_compressed();
    } else {
      read_awq_or_gptq();
    }
    // Early AutoGPTQ gave every layer a bias, so one that is all zeros is ignored.
    if (const StoredTensor* bias = tensors_.find(at_ + "bias"); bias && is_all(bias->bytes, 0)) {
      tensors_.ignore(at_ + "bias");
    }
    return packed_matrix(layer_, read_order(at_ + (compressed ? "weight_g_idx" : "g_idx")));
  }

 private:
  // Returns log2 of the number of codes in a 32-bit word.
  [[nodiscard]] int word_shift() const { return layer_.format.bits == 4 ? 3 : 2; }
  [[nodiscard]] std::int64_t words(int count) const { return ((count - 1) >> word_shift()) + 1; }
  [[nodiscard]] std::int64_t padded(int count) const { return words(count) << word_shift(); }
  [[nodiscard]] int groups() const { return layer_.format.groups(layer_.inputs); }

  // Returns 0 if there is no such tensor or dimension.
  [[nodiscard]] std::int64_t size_along(const std::string& name, std::size_t dimension) const {
    const StoredTensor* const tensor = tensors_.find(name);
    return tensor != nullptr && dimension < tensor->shape.size() ? tensor->shape[dimension] : 0;
  }

  // Infers the bits per code from the number of words that hold one output's codes.
  void set_bits(std::int64_t row_words) {
    layer_.format.bits = 8;
    if (row_words != words(layer_.inputs)) layer_.format.bits = 4;
  }

  [[nodiscard]] PackedGrid grid(const std::string& name, const TensorShape& shape,
                                PackedAxis by_output, PackedAxis by_input, int plus = 0) const {
    return {tensors_.use(at_ + name, shape, "I32").bytes, layer_.format.bits, by_output, by_input,
            plus};
  }

  // Reads a tensor of signed bytes, whose layout is [output][column].
  [[nodiscard]] PackedGrid byte_grid(const std::string& name, const TensorShape& shape) const {
    const std::span bytes = tensors_.use(at_ + name, shape, "I8").bytes;
    return {bytes, 8, {std::ssize(bytes) / layer_.outputs}, {1}, 1 << (layer_.format.bits - 1)};
  }

  void set_group(const std::string& name, std::int64_t count) {
    if (count <= 1) return;
    const int inputs = layer_.inputs;
    std::vector<int> sizes = settings_.group_sizes;
    if (inputs % count == 0 && inputs / count % kIntegerRun == 0) {
      sizes.push_back(static_cast<int>(inputs / count));
    }
    const auto fits =
        std::ranges::find(sizes, count, [&](int size) { return (inputs - 1) / size + 1; });
    if (fits == sizes.end()) {
      tensors_.reject(
          name, fmt::format(
                    "has {} scales for each output, which do not cut {} inputs into groups of the "
                    "config's group_size, or of a multiple of {}",
                    count, inputs, kIntegerRun));
    }
    layer_.format.group = *fits;
  }

  void read_scales(const std::string& name, const TensorShape& shape, PackedAxis by_output,
                   PackedAxis by_group) {
    const StoredTensor& scales = tensors_.use(name, shape);
    const DType type = *scales.type;
    tensors_.require_finite(name, scales);
    drop_mapped_pages(scales.bytes);
    layer_.format.scale_type = type;
    layer_.scales = {scales.bytes, static_cast<int>(8 * size_of(type)), by_output, by_group};
  }

  // AWQ and GPTQ both store a row for each input or group. AWQ packs neighbouring outputs into a
  // word. GPTQ does so for its zeros, but for its codes it packs neighbouring inputs.
  void read_awq_or_gptq() {
    const int outputs = layer_.outputs;
    const int inputs = layer_.inputs;
    const bool awq = settings_.packing == IntegerPacking::kAwq;
    set_bits(awq ? 0 : size_along(at_ + "qweight", 0));
    const PackedAxis in_words{1 << word_shift(), word_shift(), /*evens_first=*/awq};
    layer_.codes = awq ? grid("qweight", {inputs, words(outputs)}, in_words, {padded(outputs)})
                       : grid("qweight", {words(inputs), outputs}, {1 << word_shift()},
                              {std::int64_t{outputs} << word_shift(), word_shift()});
    set_group(at_ + "scales", size_along(at_ + "scales", 0));
    read_scales(at_ + "scales", {groups(), outputs}, {1}, {outputs});
    layer_.zeros = grid("qzeros", {groups(), words(outputs)}, in_words, {padded(outputs)},
                        settings_.packing == IntegerPacking::kGptq ? 1 : 0);
    // Some configs name the wrong one of GPTQ's two formats, so the symmetric zeros of either
    // format are accepted.
    const bool nibbles = layer_.format.bits == 4;
    layer_.format.symmetric =
        settings_.symmetric && (is_all(layer_.zeros.bytes, nibbles ? 0x77 : 0x7f) ||
                                is_all(layer_.zeros.bytes, nibbles ? 0x88 : 0x80));
  }

  // compressed-tensors stores a row for each output. Its packed codes and zeros are unsigned, and
  // its unpacked ones are signed.
  void read_compressed() {
    const int outputs = layer_.outputs;
    const int inputs = layer_.inputs;
    if (tensors_.has(at_ + "weight_packed")) {
      set_bits(size_along(at_ + "weight_packed", 1));
      layer_.codes = grid("weight_packed", {outputs, words(inputs)}, {padded(inputs)}, {1});
      tensors_.ignore(at_ + "weight_shape");
    } else {
      layer_.format.bits = 8;
      layer_.codes = byte_grid("weight", {outputs, inputs});
    }
    const std::string scales = at_ + "weight_scale";
    const StoredTensor* const found = tensors_.find(scales);
    const bool by_tensor =
        found != nullptr && (found->shape.empty() || found->shape == TensorShape{1});
    set_group(scales, size_along(scales, 1));
    const TensorShape shape = by_tensor ? found->shape : TensorShape{outputs, groups()};
    read_scales(scales, shape, {by_tensor ? 0 : groups()}, {1});

    const StoredTensor* const zeros = tensors_.find(at_ + "weight_zero_point");
    layer_.format.symmetric = zeros == nullptr && settings_.symmetric;
    if (layer_.format.symmetric) return;
    layer_.zeros =
        zeros != nullptr && zeros->type_name == "I8"
            ? byte_grid("weight_zero_point", shape)
            : grid("weight_zero_point", {words(outputs), groups()},
                   {std::int64_t{groups()} << word_shift(), word_shift()}, {1 << word_shift()});
  }

  // Turns g_idx, each input's group, into a list of inputs by group. It is empty if already sorted.
  [[nodiscard]] std::vector<std::int32_t> read_order(const std::string& name) const {
    if (!tensors_.has(name)) return {};
    const int inputs = layer_.inputs;
    const std::span bytes = tensors_.use(name, {inputs}, "I32").bytes;
    // compressed-tensors fills an unused g_idx with -1.
    if (settings_.packing == IntegerPacking::kCompressed && is_all(bytes, 0xff)) return {};
    const int size = layer_.format.group > 0 ? layer_.format.group : inputs;
    std::vector<std::int32_t> order(inputs);
    std::vector<int> filled(groups());
    for (int input = 0; input < inputs; ++input) {
      std::int32_t group = 0;
      std::memcpy(&group, &bytes[input * sizeof group], sizeof group);
      if (group < 0 || group >= groups()) {
        tensors_.reject(name, fmt::format("puts input {} in group {}, but the groups are 0 to {}",
                                          input, group, groups() - 1));
      }
      const int room = std::min(size, inputs - group * size);
      if (filled[group] == room) {
        tensors_.reject(name, fmt::format("puts more than {} inputs in group {}", room, group));
      }
      order[group * size + filled[group]++] = input;
    }
    if (std::ranges::is_sorted(order)) return {};
    return order;
  }

  const TensorStore& tensors_;
  const Quantization& settings_;
  std::string at_;
  PackedLayer layer_;
};

// Packed integers are in words of 32 bits. Other formats pack their codes into bytes.
bool holds_integers(const TensorStore& tensors, const Quantization& settings,
                    const std::string& name) {
  if (!name.ends_with(kWeightSuffix)) return false;
  if (settings.packing != IntegerPacking::kCompressed)
    return tensors.has(layer_of(name) + "qweight");
  if (tensors.has(name)) return tensors.has(name, "I8");
  return tensors.has(name + "_packed") && !tensors.has(name + "_packed", "U8");
}

std::vector<HostTensor> read_integer_layer(const TensorStore& tensors, const Quantization& settings,
                                           const std::string& name, const TensorShape& shape) {
  if (shape.size() > 2) tensors.reject(name, "holds stacked experts, which cannot be integers");
  return {IntegerLayerReader(tensors, settings, layer_of(name), static_cast<int>(shape[0]),
                             static_cast<int>(shape[1]))
              .read()};
}

}  // namespace

extern const WeightReader kIntegerReader{"integers as awq, gptq or compressed-tensors",
                                         {"pack-quantized", "int-quantized"},
                                         accepts_integers,
                                         holds_integers,
                                         read_integer_layer};

}  // namespace oriel
