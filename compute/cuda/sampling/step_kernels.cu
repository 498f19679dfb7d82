#include "compute/cuda/sampling/step_kernels.h"

#include "compute/cuda/launch.cuh"
#include "compute/cuda/ptx.cuh"

namespace oriel::cuda {
namespace {

constexpr int kStepThreads = 128;

// Each block copies one piece of the bundle to its destination.
__global__ void deal_out_kernel(const std::byte* bundle, const UploadPiece* pieces) {
  const UploadPiece piece = pieces[block_index()];
  const std::byte* const from = bundle + piece.offset;
  const bool aligned = reinterpret_cast<std::uintptr_t>(piece.to) % kUploadVector == 0;
  const int in_vectors = aligned ? piece.bytes / kUploadVector * kUploadVector : 0;
#pragma unroll 4
  for (int at = thread_index() * kUploadVector; at < in_vectors;
       at += block_threads() * kUploadVector) {
    store_vector(piece.to + at, load_vector<uint4>(from + at));
  }
#pragma unroll 4
  for (int at = in_vectors + thread_index() * kUploadWord; at < piece.bytes;
       at += block_threads() * kUploadWord) {
    store_vector(piece.to + at, load_vector<std::uint32_t>(from + at));
  }
}

__global__ void take_tokens_kernel(const ScoredToken* results, DeviceSpan<std::int32_t> tokens) {
  const int row = block_index() * block_threads() + thread_index();
  if (static_cast<std::size_t>(row) >= tokens.size || tokens.data[row] >= 0) return;
  const auto token = load_vector<std::int32_t>(&results[~tokens.data[row]].token);
  tokens.data[row] = token < 0 ? 0 : token;
}

}  // namespace

void deal_out(const Stream& stream, const std::byte* bundle, DeviceSpan<const UploadPiece> pieces) {
  launch("deal out an upload", deal_out_kernel,
         {static_cast<std::int64_t>(pieces.size), kStepThreads}, stream, bundle, pieces.data);
}

void take_tokens(const Stream& stream, const ScoredToken* results,
                 DeviceSpan<std::int32_t> tokens) {
  const int rows = static_cast<int>(tokens.size);
  launch("take the last step's tokens", take_tokens_kernel,
         {divide_up(rows, kStepThreads), threads_for(rows, kStepThreads)}, stream, results, tokens);
}

}  // namespace oriel::cuda
