#include "compute/cuda/runtime/upload_bundle.h"

#include <algorithm>
#include <functional>

#include "compute/cuda/runtime/gpu.h"

namespace oriel::cuda {
namespace {

constexpr std::size_t kBundlePieceBytes = 16 << 10;
constexpr std::size_t kMostPieces = 512;
constexpr std::size_t kBundleBytes = kMostPieces * (kBundlePieceBytes + sizeof(UploadPiece));

}  // namespace

UploadBundle::UploadBundle(Stream& stream)
    : stream_(stream), gpu_bytes_(allocate_on_gpu(kBundleBytes)) {
  bytes_.reserve(kBundleBytes);
  pieces_.reserve(kMostPieces);
}

bool UploadBundle::overlaps(const std::byte* to, std::size_t bytes) const {
  return std::ranges::any_of(pieces_, [&](const UploadPiece& piece) {
    return std::less()(to, piece.to + piece.bytes) &&
           std::less<const std::byte*>()(piece.to, to + bytes);
  });
}

bool UploadBundle::take(std::span<const std::byte> from, void* to) {
  auto* const target = static_cast<std::byte*>(to);
  const std::size_t pieces = (from.size() + kBundlePieceBytes - 1) / kBundlePieceBytes;
  const bool whole_words = (from.size() | reinterpret_cast<std::uintptr_t>(to)) % kUploadWord == 0;
  if (sending_ || pieces > kMostPieces || !whole_words) return false;
  // A bundle's pieces are written in no fixed order, so overlapping uploads need separate bundles.
  if (pieces_.size() + pieces > kMostPieces || overlaps(target, from.size())) send();
  for (std::size_t done = 0; done < from.size(); done += kBundlePieceBytes) {
    pieces_.push_back({target + done, static_cast<int>(bytes_.size() + done),
                       static_cast<int>(std::min(kBundlePieceBytes, from.size() - done))});
  }
  bytes_.insert(bytes_.end(), from.begin(), from.end());
  bytes_.resize((bytes_.size() + kUploadVector - 1) / kUploadVector * kUploadVector);
  return true;
}

void UploadBundle::send() {
  if (sending_ || pieces_.empty()) return;
  sending_ = true;
  const auto* const table = reinterpret_cast<const UploadPiece*>(gpu_bytes_.data() + bytes_.size());
  const std::span<const std::byte> entries = std::as_bytes(std::span(pieces_));
  bytes_.insert(bytes_.end(), entries.begin(), entries.end());
  stream_.upload(bytes_, gpu_bytes_.data());
  deal_out(stream_, gpu_bytes_.data(), {table, pieces_.size()});
  bytes_.clear();
  pieces_.clear();
  sending_ = false;
}

}  // namespace oriel::cuda
