#include "scheduler/settings.h"

#include "kvcache/footprint.h"

namespace oriel {

Position longest_sequence(const SchedulerSettings& settings) {
  Position fits = 0;
  Position longest_possible = settings.max_seq_len;
  while (fits < longest_possible) {
    const Position middle = longest_possible - (longest_possible - fits) / 2;
    if (peak_blocks(settings.cache, middle, 1) <= settings.cache.blocks) {
      fits = middle;
    } else {
      longest_possible = middle - 1;
    }
  }
  return fits;
}

}  // namespace oriel
