// Reads, quantises or decodes a tensor's weights on several host threads.
#pragma once

#include <functional>

#include "weights/integer_rows.h"

namespace oriel::cuda {

// Calls `use` on this thread, for each piece in order, and then releases the piece's source.
void for_each_integer_piece(const MatrixSource& source, const HostTensor& part,
                            const std::function<void(int first_output, const IntegerRows&)>& use);

// The same for a part that is decoded. Each piece is whole rows of fp32.
void for_each_decoded_piece(const MatrixSource& source, const HostTensor& part,
                            const std::function<void(int first_output, const HostTensor&)>& use);

}  // namespace oriel::cuda
