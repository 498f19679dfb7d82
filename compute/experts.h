// A model's mixture-of-experts layers: routing, each chosen expert's gated MLP, and the weighted
// sum. A row's result depends on that row alone, and not on where the experts are kept.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "compute/device.h"

namespace oriel {

// In MXFP4, a run of this many inputs takes 16 bytes, low nibble first, and shares a scale byte.
inline constexpr int kMxfp4Run = 32;

struct ExpertsShape {
  int experts = 0;
  int per_token = 0;
  int hidden = 0;
  int inner = 0;
  std::optional<DType> type;  // Of the checkpoint's weights. Empty for MXFP4, which stays packed.
  // If they have bits, every part of such a matrix has this format, and `type` does not count.
  IntegerFormat gate_up_integers = {};
  IntegerFormat down_integers = {};
};

// One matrix of one expert, as a checkpoint holds it.
struct ExpertMatrix {
  std::vector<HostTensor> parts;  // As in MatrixSource. Empty for MXFP4.
  bool transposed = false;
  std::span<const std::byte> mxfp4_blocks;  // [outputs, inputs / 2]
  std::span<const std::byte> mxfp4_scales;  // [outputs, inputs / kMxfp4Run]
  HostTensor bias;                          // One value an output, or none.
  int mxfp4_stride = 0;  // If set, a row of those two has this many inputs, not all of them ours.
};

struct ExpertWeights {
  ExpertMatrix gate_up;  // 2 * inner outputs.
  ExpertMatrix down;
};

struct ExpertsSource {
  ExpertsShape shape;
  std::vector<ExpertWeights> experts;
  bool interleaved = false;  // Gates and ups alternate. Otherwise all the gates come first.

  // An expert's activations are f(gate) * up. With a limit they are gpt-oss's instead: for
  // g = min(gate, limit), g * sigmoid(1.702 * g) * (clamp(up, -limit, limit) + 1).
  Activation activation = Activation::kSilu;
  std::optional<float> swiglu_limit;

  // The experts with the largest logits are chosen, ties going to the lowest index. Their weights
  // are the softmax over the chosen logits if `normalize`, and otherwise over all of them.
  bool normalize = true;
  HostTensor expert_scales;  // Multiplies each expert's weight. May be empty.

  std::function<void(std::span<const std::byte>)> consumed;  // As in MatrixSource.
};

// What a back end's experts will take, known before any is loaded.
struct ExpertsMemory {
  std::size_t expert_bytes = 0;   // For each expert of each layer.
  std::size_t scratch_bytes = 0;  // Once, since layers share it.
};

struct ExpertsOptions {
  ExpertsShape shape;  // The same in every layer.
  int layers = 0;
  int max_rows = 0;
  // If set, the experts stay in pinned host memory, and the device keeps this many of them, counted
  // over all layers: at least kFewestCachedExperts. For a GPU only.
  std::optional<int> cached_experts;
};

// One to compute with and one being copied.
inline constexpr int kFewestCachedExperts = 2;

class Experts {
 public:
  virtual ~Experts() = default;

  // Layers are numbered in the order in which they are loaded.
  virtual void load_layer(const ExpertsSource& source) = 0;

  // `in` and `out` are T, and may be one tensor. `router_logits` is fp32, one column an expert. A
  // row's experts are summed in a fixed order. A row with NaN in it spoils no other.
  virtual void apply(int layer, Tensor in, Tensor router_logits, Tensor out) = 0;

  // For the self-test: the activations that the last `apply`, of at most 2,048 rows on the CPU,
  // made for a row in one of its experts. Choice 0 is the expert with the largest logit.
  [[nodiscard]] virtual Tensor activations(int row, int choice) const = 0;
};

}  // namespace oriel
