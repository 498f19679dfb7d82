#include "weights/quantizer/basis.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "weights/matrix_source.h"
#include "weights/quantizer/row_lanes.h"

namespace oriel {
namespace {

// A basis is fitted to at most this many sets of kRowLanes rows. It uses at most a quarter of the
// rows, but at least one set.
constexpr int kSampledSets = 32;
// The column means are subtracted only if they hold more than this fraction of the matrix's sum of
// squares. Smaller means are mostly sampling noise.
constexpr double kLeastShareOfMeans = 0.05;
// This fraction of the average is added to each input's statistics, so that none of them is zero.
constexpr double kFloor = 0.02;

// For each input, the mean and the mean square of its weights in a sample of the rows.
std::vector<std::pair<double, double>> sample_columns(const MatrixSource& source) {
  const int inputs = inputs_of(source);
  const std::int64_t outputs = outputs_of(source);
  std::vector<Lanes>& weights = lanes_for(inputs);
  std::vector<Lanes> sums(inputs);
  std::vector<Lanes> squares(inputs);
  const std::int64_t sets = std::clamp<std::int64_t>(outputs / (4 * kRowLanes), 1, kSampledSets);
  for (std::int64_t set = 0; set < sets; ++set) {
    auto row = static_cast<int>(outputs * set / sets);
    const HostTensor* part = source.parts.data();
    while (row >= outputs_of(source, *part)) row -= outputs_of(source, *part++);
    const int rows = std::min(kRowLanes, outputs_of(source, *part));
    row = std::min(row, outputs_of(source, *part) - rows);
    read_lanes(*part, source.transposed, row, rows, weights);
    for (int i = 0; i < inputs; ++i) {
      // A NaN or a huge weight counts as zero, so that it does not spoil the other rows.
      const Lanes w = each_lane(
          [&](int l) { return std::abs(weights[i].at[l]) < 1e15F ? weights[i].at[l] : 0; });
      sums[i] = sums[i] + w;
      squares[i] = squares[i] + each_lane([&](int l) { return w.at[l] * w.at[l]; });
    }
  }
  const auto mean_of = [&](const Lanes& sum) {
    return std::accumulate(sum.at, sum.at + kRowLanes, 0.0) / static_cast<double>(sets * kRowLanes);
  };
  std::vector<std::pair<double, double>> columns(inputs);
  for (int i = 0; i < inputs; ++i) columns[i] = {mean_of(sums[i]), mean_of(squares[i])};
  return columns;
}

// Scales the values so that their mean is 1, and adds the floor. If the mean is zero or not finite,
// they all become 1.
void level(std::vector<double>& values) {
  const double mean =
      std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  for (double& value : values) value = std::isnormal(mean) ? value / mean + kFloor : 1;
}

}  // namespace

// The factors balance weights against activations, as in SmoothQuant. With weights of magnitude w
// and inputs of magnitude x, a run's error is proportional to the sum of (w / factor)^2 times the
// sum of (x * factor)^2, which is least where factor^2 = w / x.
Basis fit_basis(const MatrixSource& source) {
  const int inputs = inputs_of(source);
  std::vector<std::pair<double, double>> columns;
  vectorized([&] { columns = sample_columns(source); });
  double of_means = 0;
  double of_all = 0;
  for (const auto& [mean, square] : columns) {
    of_means += mean * mean;
    of_all += square;
  }
  const bool centred = of_means > kLeastShareOfMeans * of_all;
  const int padded = (inputs + kRotatedRun - 1) / kRotatedRun * kRotatedRun;
  Basis basis{std::vector<float>(padded, 1), std::vector<float>(padded), centred};
  std::vector<double> of_weights(inputs);
  std::vector<double> of_inputs(inputs, 1);
  for (int i = 0; i < inputs; ++i) {
    const double mean = centred ? columns[i].first : 0;
    basis.means[i] = static_cast<float>(mean);
    of_weights[i] = std::max(columns[i].second - mean * mean, 0.0);
    if (!source.input_sizes.empty())
      of_inputs[i] = double{source.input_sizes[i]} * source.input_sizes[i];
  }
  level(of_weights);
  level(of_inputs);
  // The signs are random (a randomised Hadamard transform), or H would turn equal inputs into one
  // large value.
  std::uint32_t signs = 1;
  for (int i = 0; i < inputs; ++i) {
    signs = signs * 1664525U + 1013904223U;
    const auto factor = static_cast<float>(std::sqrt(std::sqrt(of_weights[i] / of_inputs[i])));
    basis.factors[i] = signs >> 31 != 0 ? -factor : factor;
  }
  return basis;
}

}  // namespace oriel
