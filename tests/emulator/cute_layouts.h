// Where CuTe, NVIDIA's own description of the instructions, puts each lane's elements.
#pragma once

namespace oriel::emulator {

// Each gives a column-major index for element `value` of a lane's m16n8k16 fragment: into A as
// 16 x 16, into B transposed as 8 x 16, and into C as 16 x 8.
int cute_mma_a(int lane, int value);
int cute_mma_b(int lane, int value);
int cute_mma_c(int lane, int value);

// For ldmatrix.x4, these number the 256 elements alike: element `value` of the row that a lane
// names, and element `value` of what it receives.
int cute_load_source(bool transposed, int lane, int value);
int cute_load_result(bool transposed, int lane, int value);

}  // namespace oriel::emulator
