// Reads or quantises a tensor's integer codes on several host threads, in pieces of whole rows.
#pragma once

#include <functional>

#include "weights/integer_rows.h"

namespace oriel::cuda {

// Calls `use` on this thread, for each piece in order, and then releases the piece's source.
void for_each_integer_piece(const MatrixSource& source, const HostTensor& part,
                            const std::function<void(int first_output, const IntegerRows&)>& use);

}  // namespace oriel::cuda
