#include "compute/cuda/matmul/host_decoding.h"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace oriel::cuda {
namespace {

int loading_threads() {
  constexpr int kMostThreads = 32;
  static const int threads =
      std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, kMostThreads);
  return threads;
}

std::vector<float> decode_on_threads(const HostTensor& tensor) {
  constexpr std::int64_t kWeightsForAThread = 1 << 16;
  std::vector<float> values(tensor.rows * tensor.cols);
  const std::int64_t parts =
      std::min<std::int64_t>(loading_threads(), std::ssize(values) / kWeightsForAThread + 1);
  std::vector<std::future<void>> decodes(parts);
  for (std::int64_t part = 0; part < parts; ++part) {
    decodes[part] = std::async(part == 0 ? std::launch::deferred : std::launch::async, [&, part] {
      for (std::int64_t row = part; row < tensor.rows; row += parts) {
        tensor.type.format->decode(tensor, row,
                                   std::span(values).subspan(row * tensor.cols, tensor.cols));
      }
    });
  }
  for (std::future<void>& decode : decodes) decode.get();
  return values;
}

}  // namespace

void for_each_decoded_piece(const MatrixSource& source, const HostTensor& part,
                            const std::function<void(int first_output, const HostTensor&)>& use) {
  constexpr int kWeightsInPiece = 4 << 20;
  const int rows = static_cast<int>(part.rows);
  const int piece_rows = static_cast<int>(kWeightsInPiece / part.cols) + 1;
  for (int first = 0; first < rows; first += piece_rows) {
    const int count = std::min(piece_rows, rows - first);
    const std::vector<float> values = decode_on_threads(rows_of(part, first, count));
    use(first, {std::as_bytes(std::span(values)).data(), DType::kF32, count, part.cols});
    release_outputs(source, part, first, count);
  }
}

void for_each_integer_piece(const MatrixSource& source, const HostTensor& part,
                            const std::function<void(int first_output, const IntegerRows&)>& use) {
  constexpr int kIntegersInPiece = 1 << 18;
  const int threads = loading_threads();
  const int outputs = outputs_of(source, part);
  const int piece_rows = (kIntegersInPiece - 1) / codes_in_row(source, part) + 1;
  std::vector<IntegerRows> pieces(threads);
  for (int first = 0; first < outputs;) {
    std::vector<std::future<void>> reads;
    for (int next = first; next < outputs && std::ssize(reads) < threads; next += piece_rows) {
      const auto read_piece = [&, next, rows = &pieces[reads.size()]] {
        read_integers(source, part, next, std::min(piece_rows, outputs - next), *rows);
      };
      reads.push_back(
          std::async(reads.empty() ? std::launch::deferred : std::launch::async, read_piece));
    }
    for (std::size_t i = 0; i < reads.size(); ++i) {
      reads[i].get();
      use(first, pieces[i]);
      release_outputs(source, part, first, pieces[i].rows);
      first += pieces[i].rows;
    }
  }
}

}  // namespace oriel::cuda
