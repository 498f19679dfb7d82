#include "models/footprint.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "compute/integer_rows.h"
#include "compute/quantizer.h"
#include "models/host_tensor.h"
#include "models/workspace.h"

namespace oriel {
namespace {

// The mixer's input comes first.
std::vector<LinearWeights> matrices_of(const BlockDescription& block) {
  std::vector<LinearWeights> all;
  if (const auto& layer = block.attention) all.insert(all.end(), {layer->qkv, layer->output});
  if (const auto& layer = block.recurrent) all.insert(all.end(), {layer->input, layer->output});
  if (const auto& layer = block.mlp) all.insert(all.end(), {layer->up, layer->down});
  if (const auto& layer = block.own_input) all.insert(all.end(), {layer->gate, layer->projection});
  if (block.experts) all.push_back(block.experts->router);
  return all;
}

std::vector<LinearWeights> matrices_of(const ModelDescription& model) {
  std::vector<LinearWeights> all{{.parts = {model.embedding}}};
  if (model.head) all.push_back({.parts = {*model.head}});
  if (model.position_embedding) all.push_back({.parts = {*model.position_embedding}});
  if (const auto& inputs = model.block_inputs) {
    all.insert(all.end(), {{.parts = {inputs->table}}, inputs->projection});
  }
  for (const BlockDescription& block : model.blocks) {
    std::ranges::move(matrices_of(block), std::back_inserter(all));
  }
  return all;
}

std::uint64_t stored_bytes(const std::vector<HostTensor>& parts) {
  std::uint64_t bytes = 0;
  for (const HostTensor& part : parts) {
    bytes +=
        part.stored ? part.rows * part.stride() * part.integers.bits / 8 : bytes_of(part).size();
  }
  return bytes;
}

std::uint64_t stored_bytes(const ExpertMatrix& matrix) {
  return stored_bytes(matrix.parts) + matrix.mxfp4_blocks.size() + matrix.mxfp4_scales.size();
}

// Neighbouring parts with integers of one format, and one order of inputs, share what a device
// keeps by input. These are the first of each such run.
std::vector<HostTensor> integer_sections(const LinearWeights& matrix) {
  std::vector<HostTensor> firsts = matrix.parts;
  const auto alike = [](const HostTensor& a, const HostTensor& b) {
    return a.integers == b.integers && std::ranges::equal(input_order(a), input_order(b));
  };
  firsts.erase(std::unique(firsts.begin(), firsts.end(), alike), firsts.end());
  std::erase_if(firsts, [](const HostTensor& part) { return part.integers.bits == 0; });
  return firsts;
}

// Rows are padded to whole tiles, and each has a factor. A GPU keeps three bytes for any group, and
// its share of a reordered matrix has more codes than inputs.
std::uint64_t integer_bytes(const HostTensor& part, bool transposed, bool on_cpu) {
  const IntegerFormat& format = part.integers;
  const int inputs = codes_in_row({.transposed = transposed}, part);
  const std::uint64_t group = on_cpu ? size_of(format.scale_type) + (format.symmetric ? 0 : 1) : 3;
  const std::uint64_t codes = (inputs + kScaleRun - 1) / kScaleRun * (kScaleRun / 8) * format.bits;
  return (transposed ? part.cols : part.rows) *
         (codes + format.groups(inputs) * group + sizeof(float));
}

// The CPU widens parts of different types to fp32. FP8's scales add a 32nd on a GPU, and as much on
// the CPU with the usual blocks of 128.
std::uint64_t kept_bytes(const LinearWeights& matrix, DType activation_type) {
  const auto same = [&](const HostTensor& part) {
    return part.type == matrix.parts.front().type || part.stored || matrix.parts.front().stored;
  };
  const bool on_cpu = activation_type == DType::kF32;
  const bool mixed = !std::ranges::all_of(matrix.parts, same);
  std::uint64_t bytes = 0;
  for (const HostTensor& part : integer_sections(matrix)) bytes += input_order(part).size_bytes();
  for (const HostTensor& part : matrix.parts) {
    if (part.integers.bits != 0) {
      bytes += integer_bytes(part, matrix.transposed, on_cpu);
      continue;
    }
    const DType type = (on_cpu ? !mixed : part.type == DType::kF8) ? part.type : activation_type;
    const std::uint64_t count = part.rows * part.cols;
    bytes += count * size_of(type) + (type == DType::kF8 ? count / 32 : 0);
  }
  return bytes;
}

// The CPU rounds the inputs of a product with integers, once for each section, into scratch memory
// that all products share. Each takes a byte, and at most half as much again for its run's scale
// and sums. A rotated section also keeps the basis that they are rounded in.
std::uint64_t input_rounding_bytes(const std::vector<LinearWeights>& matrices, int max_rows) {
  std::uint64_t widest_row = 0;
  std::uint64_t bases = 0;
  for (const LinearWeights& matrix : matrices) {
    const std::uint64_t inputs = matrix.inputs();
    const std::vector<HostTensor> sections = integer_sections(matrix);
    widest_row = std::max<std::uint64_t>(widest_row, sections.size() * inputs * 3 / 2);
    for (const HostTensor& part : sections) {
      if (part.integers == rotated_format(part.integers.bits)) bases += 2 * sizeof(float) * inputs;
    }
  }
  return widest_row * std::min(max_rows, kIntegerRoundRows) + bases;
}

}  // namespace

Footprint footprint_of(const ModelDescription& model, DType activation_type, int max_rows,
                       int sampled_rows) {
  const WorkspaceShape workspace(model, max_rows, sampled_rows);
  Footprint footprint{.activations = workspace.bytes(activation_type)};
  const std::vector<LinearWeights> matrices = matrices_of(model);
  if (activation_type == DType::kF32) {
    footprint.activations += input_rounding_bytes(matrices, max_rows);
  } else {
    footprint.activations += sizeof(std::uint32_t) * workspace.logits * workspace.logit_rows;
  }
  for (const LinearWeights& matrix : matrices) {
    footprint.stored += stored_bytes(matrix.parts);
    footprint.weights += kept_bytes(matrix, activation_type);
  }
  for (const BlockDescription& block : model.blocks) {
    if (!block.experts) continue;
    for (const ExpertWeights& expert : block.experts->source.experts) {
      footprint.stored += stored_bytes(expert.gate_up) + stored_bytes(expert.down);
    }
  }
  return footprint;
}

TokenCost token_cost(const ModelDescription& model, DType activation_type,
                     std::uint64_t expert_bytes) {
  const auto flops = [](const LinearWeights& matrix) {
    return std::uint64_t{2} * matrix.inputs() * matrix.outputs();
  };
  TokenCost cost{kept_bytes({.parts = {model.head.value_or(model.embedding)}}, activation_type)};
  for (const BlockDescription& block : model.blocks) {
    const std::vector<LinearWeights> matrices = matrices_of(block);
    std::uint64_t block_flops = 0;
    for (const LinearWeights& matrix : matrices) {
      cost.decode_bytes += kept_bytes(matrix, activation_type);
      block_flops += flops(matrix);
    }
    if (block.experts) {
      const ExpertsShape& shape = block.experts->source.shape;
      cost.decode_bytes += shape.per_token * expert_bytes;
      block_flops += std::uint64_t{6} * shape.per_token * shape.hidden * shape.inner;
    }
    // Such a token goes no further than the last block's cache.
    cost.prefill_flops += &block == &model.blocks.back() ? flops(matrices.front()) : block_flops;
  }
  return cost;
}

}  // namespace oriel
