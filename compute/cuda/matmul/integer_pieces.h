// Reads or makes a tensor's integers on several host threads, a piece of whole rows at a time.
#pragma once

#include <functional>

#include "weights/integer_rows.h"

namespace oriel::cuda {

// Calls `use` on this thread, for each piece in order, and then releases the piece's source.
void for_each_integer_piece(const MatrixSource& source, const HostTensor& part,
                            const std::function<void(int first_output, const IntegerRows&)>& use);

}  // namespace oriel::cuda
