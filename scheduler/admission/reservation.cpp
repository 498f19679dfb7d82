#include "scheduler/admission/reservation.h"

#include <algorithm>

namespace oriel {

void Reservation::request(Sequence& sequence) {
  const auto place = std::ranges::find(line_, sequence.tenant(), &Sequence::tenant);
  if (place == line_.end()) {
    line_.push_back(&sequence);
  } else if (sequence.report && sequence.id() < (*place)->id()) {
    *place = &sequence;
  }
}

void Reservation::cancel(const Sequence& sequence) {
  if (holder() == &sequence) ++number_;
  std::erase(line_, &sequence);
}

}  // namespace oriel
