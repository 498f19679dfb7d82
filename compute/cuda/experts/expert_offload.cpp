#include "compute/cuda/experts/expert_offload.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "compute/cuda/runtime/gpu.h"
#include "compute/cuda/runtime/status.h"
#include "config/error.h"

namespace oriel::cuda {
namespace {

int count_slots(const ExpertsOptions& options) {
  const int wanted = *options.cached_experts;
  if (wanted < kFewestCachedExperts) {
    throw Error("the GPU must cache at least " + std::to_string(kFewestCachedExperts) +
                " experts, not " + std::to_string(wanted));
  }
  return std::min(wanted, std::max(kFewestCachedExperts, options.layers * options.shape.experts));
}

Buffer pin_for_experts(std::size_t bytes, std::size_t already) {
  if (std::optional<Buffer> memory = try_allocate_pinned(bytes)) return std::move(*memory);
  throw Error("the host cannot pin " + std::to_string(bytes >> 20) +
              " MiB more for offloaded experts, after " + std::to_string(already >> 20) +
              " MiB; free some memory, or use a smaller model");
}

}  // namespace

ExpertOffload::ExpertOffload(Stream& compute, const ExpertsOptions& options,
                             std::size_t expert_bytes)
    : compute_(compute),
      experts_(options.shape.experts),
      expert_bytes_(expert_bytes),
      slots_(allocate_on_gpu(count_slots(options) * expert_bytes)),
      cache_(options.layers, experts_, count_slots(options)) {
  // No wave is empty, so a layer has at most as many waves as experts.
  computed_.resize(experts_);
}

void ExpertOffload::load_layer(const std::function<void(int, std::byte*)>& pack) {
  expect(!has_run_, "the cache is empty while experts are loaded through it");
  const std::size_t bytes = experts_ * expert_bytes_;
  const Buffer& layer = pinned_.emplace_back(pin_for_experts(bytes, pinned_.size() * bytes));
  compute_.fill(slots_.data(), expert_bytes_, std::byte{0});  // The padding is downloaded too.
  for (int expert = 0; expert < experts_; ++expert) {
    pack(expert, slots_.data());
    check(cudaMemcpyAsync(layer.data() + expert * expert_bytes_, slots_.data(), expert_bytes_,
                          cudaMemcpyDeviceToHost, compute_.handle()),
          "offload an expert");
  }
}

void ExpertOffload::run(int layer, const Routing& routing,
                        const std::function<void(const PairGroup*, int)>& compute) {
  has_run_ = true;
  // The download waits for all earlier layers too, so only this layer's waves can be using a slot.
  std::vector<std::int32_t> counts(experts_);
  compute_.download(routing.counts, std::as_writable_bytes(std::span(counts)));
  std::vector<int> needed;
  for (int expert = 0; expert < experts_; ++expert) {
    if (counts[expert] > 0) needed.push_back(expert);
  }
  const std::vector<ExpertWave> waves = cache_.plan(layer, needed);

  // Upload every wave's groups now, or they could queue behind experts in the copy engine.
  const std::vector<int> starts = upload_groups(routing, counts, waves);
  for (std::size_t i = 0; i < waves.size(); ++i) {
    if (waves[i].missing) copy_wave(layer, waves[i]);
    compute(routing.groups + starts[i], starts[i + 1] - starts[i]);
    computed_[i].record(compute_.handle());
  }
}

std::vector<int> ExpertOffload::upload_groups(const Routing& routing,
                                              std::span<const std::int32_t> counts,
                                              std::span<const ExpertWave> waves) {
  std::vector<int> firsts(experts_);
  std::exclusive_scan(counts.begin(), counts.end(), firsts.begin(), 0);
  std::vector<PairGroup> groups;
  std::vector<int> starts{0};
  for (const ExpertWave& wave : waves) {
    for (const auto [expert, slot] : wave.experts) {
      for (int done = 0; done < counts[expert]; done += routing.group_size) {
        groups.push_back(
            {slot, firsts[expert] + done, std::min(routing.group_size, counts[expert] - done)});
      }
    }
    starts.push_back(static_cast<int>(groups.size()));
  }
  compute_.upload(std::as_bytes(std::span(groups)), routing.groups);
  return starts;
}

void ExpertOffload::copy_wave(int layer, const ExpertWave& wave) {
  if (wave.after) computed_[*wave.after].hold_back(copies_.handle());
  for (const auto [expert, slot] : wave.experts) {
    check(cudaMemcpyAsync(slots_.data() + slot * expert_bytes_,
                          pinned_[layer].data() + expert * expert_bytes_, expert_bytes_,
                          cudaMemcpyHostToDevice, copies_.handle()),
          "fetch an expert");
  }
  // A stream waits for an event as it was last recorded, so one event serves every wave.
  copied_.record(copies_.handle());
  copied_.hold_back(compute_.handle());
}

}  // namespace oriel::cuda
