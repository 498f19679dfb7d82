// Integer weights that were quantised before they were saved. AWQ, GPTQ and compressed-tensors lay
// them out differently, so this format hands the work to the tensor's StoredIntegers.
#include <utility>

#include "weights/integer_rows.h"

namespace oriel {

const WeightFormat kIntegerWeights{
    .name = [](const WeightType& type) { return "int" + std::to_string(type.integers.bits); },
    .block = [](const WeightType& type) { return WeightBlock{8, type.integers.bits}; },
    .decode = [](const HostTensor& tensor, std::int64_t row,
                 std::span<float> out) { decode_integers({}, tensor, static_cast<int>(row), out); },
    .column_unit = [](const HostTensor&) { return 1; },
    .slice_cols =
        [](HostTensor tensor, int first, int count) {
          const std::shared_ptr stored = tensor.stored;
          return stored->slice_cols(std::move(tensor), first, count);
        },
    .release =
        [](const HostTensor& tensor, int first, int count, const Consumed& consumed) {
          tensor.stored->release(tensor.scales.first_row + first, count, consumed);
        }};

}  // namespace oriel
