// A wrapper for each of a back end's interfaces. It hands every call on, and has the inspector
// compare the result with a plain reference, which follows the interface's own header. So every
// layer is checked without any code for it here.
//
// The inspector, and all else that these take by reference, must outlive the result.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/self_test/inspector.h"

namespace oriel::self_test {

// An upload can be checked only once it has arrived, so each is reported to `upload_seen`.
using UploadSeen = std::function<void(std::span<const std::byte> from, const void* to)>;
std::unique_ptr<Operations> checked_operations(Inspector& inspector, UploadSeen upload_seen);

// It wraps all parts of the inspector's device, and captures no graphs.
std::unique_ptr<Device> checked_device(Inspector& inspector);

std::unique_ptr<Experts> checked_experts(Inspector& inspector, Experts& experts,
                                         const ModelDescription& model);

// These two keep a record of what each page holds, so they must see every step on their pool.
std::unique_ptr<PagedAttention> checked_attention(Inspector& inspector,
                                                  std::unique_ptr<PagedAttention> attention,
                                                  const PoolLayout& layout);
std::unique_ptr<Recurrence> checked_recurrence(Inspector& inspector,
                                               std::unique_ptr<Recurrence> recurrence,
                                               const PoolLayout& layout);

// Each rank's term of the last sum, which the ranks' wrappers share.
using RankTerms = std::vector<std::optional<HostRows>>;
std::unique_ptr<Collectives> checked_collectives(Inspector& inspector, Collectives& collectives,
                                                 RankTerms& terms, int rank);

// Copies bytes to the device, within it and back, as the cache's tiers and resizing do.
void check_copies(Inspector& inspector);

}  // namespace oriel::self_test
