// Checks the token that a device chose from a row of logits, by the rule in compute/sample_row.h.
// Where two tokens are so close that rounding decides between them, either is accepted.
#pragma once

#include <vector>

#include "compute/sample_row.h"
#include "runtime/self_test/inspector.h"

namespace oriel::self_test {

class SampleCheck {
 public:
  // It keeps all that it needs, so the row's spans may be freed before the result arrives.
  SampleCheck(std::vector<float> logits, const SampleRow& row, int index);

  void run(Inspector& inspector, const ScoredToken& result) const;

 private:
  void check_logprobs(Inspector& inspector, const ScoredToken& result) const;
  void check_choice(Inspector& inspector, int token) const;

  std::vector<float> logits_;
  std::vector<float> adjusted_;  // With the adjustments, the penalties and the mask.
  SampleRow row_;                // Its spans are not read.
  int index_;
};

}  // namespace oriel::self_test
