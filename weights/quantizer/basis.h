// A change of basis under which a matrix's weights and its activations both round well. It is
// fitted with no calibration data, and is the same on any machine.
#pragma once

#include <vector>

#include "weights/matrix_source.h"

namespace oriel {

inline constexpr int kRotatedRun = 64;

// The fast Walsh-Hadamard transform: multiplies a run by H, where H * H = kRotatedRun * identity.
template <typename T>
void hadamard(T* run) {
  for (int distance = 1; distance < kRotatedRun; distance *= 2) {
    for (int first = 0; first < kRotatedRun; first += 2 * distance) {
      for (int i = first; i < first + distance; ++i) {
        const T a = run[i];
        const T b = run[i + distance];
        run[i] = a + b;
        run[i + distance] = a - b;
      }
    }
  }
}

// For each run of inputs,
//
//   w . x = means . x + H((w - means) / (kRotatedRun * factors)) . H(factors * x).
//
// Subtracting the means removes what all rows share, the factors shrink the inputs that tend to be
// large, and H spreads the remaining outliers over their run. The vectors are padded to whole runs.
struct Basis {
  std::vector<float> factors;
  std::vector<float> means;
  bool centred = false;  // If not, the means are all zero.
};

// Fits the basis to a sample of the matrix's rows.
Basis fit_basis(const MatrixSource& source);

}  // namespace oriel
