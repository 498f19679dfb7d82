// quantizer_probe FOLDER BITS: writes what --quantization makes of a checkpoint on the CPU, for
// tests/e2e/support/rounding.py. Each section of a matrix is a record of fp32 numbers:
//
//   bits, rows, inputs, depth (the inputs, padded to whole runs),
//   the basis's factors [depth] and means [depth],
//   the checkpoint's weights [rows, inputs], the quantised weights in the basis [rows, depth].
#include <cstdio>
#include <string>
#include <vector>

#include "models/families/families.h"
#include "models/model.h"
#include "weights/quantizer/quantizer.h"

namespace oriel {
namespace {

void write_floats(const std::vector<float>& values) {
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

void write_section(const MatrixSource& section) {
  const IntegerFormat format = section.parts.front().type.integers;
  const Basis basis = fit_basis(section);
  const auto depth = static_cast<int>(basis.factors.size());
  const int middle = 1 << (format.bits - 1);
  std::vector<float> stored;
  std::vector<float> quantised;
  std::vector<float> row(inputs_of(section));
  IntegerRows codes;
  codes.resize(1, depth, format);
  for (const HostTensor& part : section.parts) {
    for (int output = 0; output < outputs_of(section, part); ++output) {
      decode_output(section, part, output, row);
      stored.insert(stored.end(), row.begin(), row.end());
      float unit = 0;
      quantize_rotated(section, part, output, basis, codes, &unit);
      for (int i = 0; i < depth; ++i) {
        const float step = unit * codes.scales[i / kRotatedRun];
        quantised.push_back(step * static_cast<float>(codes.codes[i] - middle));
      }
    }
  }
  for (const int size : {format.bits, outputs_of(section), inputs_of(section), depth}) {
    write_floats({static_cast<float>(size)});
  }
  for (const auto& values : {basis.factors, basis.means, stored, quantised}) write_floats(values);
}

void write_matrix(const MatrixSource& source) {
  for (const MatrixSource& section : split_source(source, same_integers)) {
    if (section.parts.front().type.is(kQuantizedWeights)) write_section(section);
  }
}

void write_model(const std::filesystem::path& folder, int bits) {
  const ModelConfig config = read_model_config(folder);
  const Checkpoint checkpoint(folder, read_quantization(config, folder));
  ModelDescription description = find_family(config)(config, checkpoint);
  description.choose_precision(bits, /*on_gpu=*/false);
  const Backend backend = open_cpu_backend(1);
  const auto write_dense = [](const Matrix&, const LinearWeights& weights) {
    write_matrix(weights.source());
  };
  const Model model(description, backend,
                    {.max_rows = 1, .max_seq_len = 1, .matrix_loaded = write_dense});
  for (const ExpertsSource* layer : description.needs().experts) {
    for (const auto& [gate_up, down] : layer->experts) {
      const MatrixSource first{gate_up.parts, gate_up.transposed};
      const std::vector<float> sizes =
          activation_sizes(*backend.device->ops().load_matrix(first), layer->interleaved);
      write_matrix(first);
      write_matrix({.parts = down.parts, .transposed = down.transposed, .input_sizes = sizes});
    }
  }
}

}  // namespace
}  // namespace oriel

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  oriel::write_model(argv[1], std::stoi(argv[2]));
}
