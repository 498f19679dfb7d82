// Moves weights from a checkpoint to a device, and keeps them there for as long as it lives. The
// checkpoint's pages are dropped as they are read, so no weight is resident twice.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "compute/device.h"
#include "compute/experts.h"
#include "models/description.h"

namespace oriel {

// Told of each further number of the checkpoint's bytes that has been loaded.
using LoadProgress = std::function<void(std::size_t bytes)>;

// Told of each dense matrix once it is loaded, with where in the checkpoint it came from.
using MatrixLoaded = std::function<void(const Matrix& matrix, const LinearWeights& source)>;

class WeightStore {
 public:
  // `experts` is null for a model that has none. The callbacks are called only while loading.
  WeightStore(Device& device, std::unique_ptr<Experts> experts, LoadProgress progress,
              MatrixLoaded matrix_loaded);

  const Matrix& load(const LinearWeights& weights);
  Norm load(const NormWeights& weights);
  DeviceSpan<const float> load(const HostTensor& values);
  DeviceSpan<const float> load(std::span<const float> values);
  // Returns the layer's number in experts().
  int load(ExpertsSource source);

  [[nodiscard]] Experts* experts() const { return experts_.get(); }

 private:
  std::vector<float> read(const HostTensor& tensor);

  Device& device_;
  std::unique_ptr<Experts> experts_;
  int expert_layers_ = 0;
  std::function<void(std::span<const std::byte>)> consumed_;
  MatrixLoaded matrix_loaded_;
  std::vector<std::unique_ptr<Matrix>> matrices_;
  std::vector<Buffer> vectors_;
};

}  // namespace oriel
