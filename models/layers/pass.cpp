#include "models/layers/pass.h"

namespace oriel {
namespace {

// Views the same bytes as rows of a type that is no wider.
Tensor reinterpreted(Tensor tensor, DType type) {
  const int ratio = static_cast<int>(size_of(tensor.type) / size_of(type));
  return {tensor.data, type, tensor.rows, tensor.cols * ratio, tensor.stride * ratio};
}

}  // namespace

Tensor Pass::remaining_rows(Tensor in, const ScratchKind& to) const {
  if (in.rows == residual.rows) return in;
  Tensor out = scratch(to, in.cols);
  out.type = in.type;
  // Gathering copies bits, so fp32 rows can pass as wider rows of the activation type.
  const DType type = scratch(kHidden, 0).type;
  ops.gather_rows(reinterpreted(in, type), batch.outputs, reinterpreted(out, type));
  return out;
}

}  // namespace oriel
