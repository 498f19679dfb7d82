#include "runtime/loaded_model.h"

#include <spdlog/spdlog.h>

#include "attention/cpu/pool_residence.h"
#include "compute/cpu/runtime/resources.h"

namespace oriel {

LoadedModel::LoadedModel(const ServeOptions& options, LocatedCheckpoint located)
    : located_(std::move(located)),
      tier_opener_(options),
      plan_(options, folder()),
      identity_(options, plan_.ranks->select(0), plan_.weights->description, plan_.length,
                plan_.weights->drafter ? &plan_.weights->drafter->description : nullptr) {
  if (on_gpu() && options.skip_self_test) {
    spdlog::warn("--skip-self-test is set, so nothing has checked this GPU's answers");
  }
  // The model's files are digested while they load.
  tier_opener_.identify(folder(), *plan_.weights, identity_);
  device_model_.emplace(plan_, /*runs_self_test=*/on_gpu() && !options.skip_self_test);
  tiers_ = tier_opener_.open(plan_.ranks->select(0), device_model_->copier(), plan_.settings);
  located_.note_start();
  engine_.emplace(plan_.settings, device_model_->runner(), device_model_->encoders());
}

// The CPU's pool and activations become resident only as they are used, but for one step's pages.
std::size_t LoadedModel::spare_memory() const {
  if (on_gpu()) return cpu::available_memory();
  const std::size_t ready =
      cpu::PoolResidence::headroom_for(plan_.layout, plan_.settings.max_prefill_length);
  return cpu::available_memory("", plan_.memory.cache -
                                       std::min<std::size_t>(ready, plan_.memory.cache) +
                                       plan_.needs.activations);
}

std::string LoadedModel::describe() const {
  std::string text = plan_.describe_memory() + tier_opener_.description();
  if (const auto& report = device_model_->self_test())
    text += "Check:  " + report->summary() + "\n";
  if (!located_.commit.empty()) text += "Commit: " + located_.describe_commit() + "\n";
  return text;
}

}  // namespace oriel
