#include "models/hub/hub.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "models/hub/download.h"
#include "models/hub/manifest.h"
#include "models/hub/names.h"

namespace oriel {
namespace hub {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// How long a start from the cache waits to hear whether the branch has moved, or whether an
// optional file exists.
constexpr auto kUpdateCheck = 500ms;

class HubModel {
 public:
  HubModel(Settings settings, const std::string& id, const CheckpointPreview& preview)
      : settings_(std::move(settings)),
        id_(id),
        preview_(preview),
        cache_(settings_.cache, id),
        remote_(settings_, id) {}

  fs::path locate(const std::string& revision) {
    const std::optional<std::string> cached = cache_.commit_of(revision);
    if (cached && can_serve(*cached)) return cache_.snapshot(refresh(revision, *cached));
    if (settings_.offline)
      throw Error(fmt::format(
          "there is no such folder, {} has no complete copy of revision '{}', and HF_HUB_OFFLINE "
          "forbids a download",
          settings_.cache.string(), revision));
    return cache_.snapshot(fetch(revision, commit_of(revision, look_up(revision, kConfig))));
  }

 private:
  // Returns the commit to serve. No failure here keeps a cached model from starting.
  std::string refresh(const std::string& revision, const std::string& cached) {
    const bool settled = std::ranges::all_of(
        kOptionalFiles, [&](const char* name) { return is_settled(cached, name); });
    if (settings_.offline || (settled && is_sha1(revision))) return cached;
    try {
      const std::string commit =
          commit_of(revision, remote_.look_up(revision, kConfig, kUpdateCheck));
      if (commit != cached) spdlog::info("Revision '{}' has moved to commit {}", revision, commit);
      only_optional_files_missing_ = commit == cached;
      return fetch(revision, commit);
    } catch (const std::runtime_error& error) {
      spdlog::warn("Using the cached copy of {}, since updating it failed: {}", id_, error.what());
      return cached;
    }
  }

  // The ref moves last, so it never names a snapshot that we left incomplete.
  std::string fetch(const std::string& revision, const std::string& commit) {
    std::vector<RemoteFile> files;
    require(commit, kConfig, files);
    require(commit, kTokenizer, files);
    for (const char* name : kOptionalFiles) want(commit, name, files);

    std::vector<RemoteFile> weights;
    const bool sharded = !has_weights(commit) && !want(commit, kWeights, weights);
    if (sharded && !want(commit, kWeightIndex, files))
      throw Error(fmt::format("it has no {} or {}; only safetensors weights are supported",
                              kWeights, kWeightIndex));
    download(settings_, id_, cache_, files, "the configuration and tokenizer of " + id_);

    if (preview_ && !has_weights(commit)) preview_(cache_.snapshot(commit));
    if (sharded)
      for (const std::string& name : shards(commit)) require(commit, name, weights);
    download(settings_, id_, cache_, weights, "the weights of " + id_);

    cache_.set_commit_of(revision, commit);
    return commit;
  }

  // Whether the commit has the file. If the cache lacks it, it joins `missing`.
  bool want(const std::string& commit, const std::string& name, std::vector<RemoteFile>& missing) {
    if (is_settled(commit, name)) return cache_.has(commit, name);
    const Lookup found = look_up(commit, name);
    if (found.surely_absent) cache_.mark_absent(commit, name);
    if (found.file) missing.push_back(*found.file);
    return found.file.has_value();
  }

  void require(const std::string& commit, const std::string& name,
               std::vector<RemoteFile>& missing) {
    if (!want(commit, name, missing))
      throw Error(fmt::format("it has no {} at commit {}", name, commit));
  }

  Lookup look_up(const std::string& revision, const std::string& name) {
    if (only_optional_files_missing_) return remote_.look_up(revision, name, kUpdateCheck);
    Lookup found;
    with_retries([&] { found = remote_.look_up(revision, name, settings_.metadata_timeout); });
    return found;
  }

  [[nodiscard]] std::string commit_of(const std::string& revision, const Lookup& config) const {
    if (config.file) return config.file->commit;
    if (config.surely_absent)
      throw Error("it has no config.json; only checkpoints in the transformers format are served");
    throw Error(fmt::format("there is no such folder, and {} has no such model at revision '{}'",
                            origin_of(settings_.endpoint), revision));
  }

  [[nodiscard]] std::vector<std::string> shards(const std::string& commit) const {
    return shard_names(cache_.snapshot(commit) / kWeightIndex);
  }

  [[nodiscard]] bool is_settled(const std::string& commit, const std::string& name) const {
    return cache_.has(commit, name) || cache_.known_absent(commit, name);
  }

  [[nodiscard]] bool has_weights(const std::string& commit) const {
    const auto has = [&](const std::string& name) { return cache_.has(commit, name); };
    return has(kWeights) || (has(kWeightIndex) && std::ranges::all_of(shards(commit), has));
  }

  [[nodiscard]] bool can_serve(const std::string& commit) const {
    return cache_.has(commit, kConfig) && cache_.has(commit, kTokenizer) && has_weights(commit);
  }

  const Settings settings_;
  const std::string& id_;
  const CheckpointPreview& preview_;
  const RepoCache cache_;
  RemoteRepo remote_;
  bool only_optional_files_missing_ = false;
};

// Empty if `model` is to be taken as a hub id.
std::optional<fs::path> local_folder(const std::string& model) {
  fs::path path = expand_home(model);
  std::error_code failure;
  const fs::file_status status = fs::status(path, failure);
  if (fs::is_directory(status)) return path;
  if (fs::exists(status))
    throw Error(model + " is a file; --model takes the folder that holds config.json and weights");
  if (is_repo_id(model)) return std::nullopt;
  if (model.find("://") != std::string::npos)
    throw Error("--model takes a folder, or a hub id of the form ORG/NAME, not a URL");
  throw Error(fmt::format("cannot open the model folder {}: {}", path.string(), failure.message()));
}

}  // namespace
}  // namespace hub

std::filesystem::path locate_checkpoint(const std::string& model, const std::string& revision,
                                        const CheckpointPreview& preview) {
  if (const auto folder = hub::local_folder(model)) {
    if (revision != "main") spdlog::warn("--revision is ignored, since {} is a folder", model);
    return *folder;
  }
  if (!hub::is_relative_name(revision))
    throw Error(fmt::format("--revision must be a branch, a tag or a commit, not '{}'", revision));

  hub::HubModel hub_model(hub::settings_from_environment(), model, preview);
  try {
    return hub_model.locate(revision);
  } catch (const hub::TransientError& error) {
    throw Error(fmt::format(
        "cannot get {}: it is not a folder or in the cache, and {}; check the network, the proxy "
        "and HF_ENDPOINT",
        model, error.what()));
  } catch (const Error& error) {
    throw Error(fmt::format("cannot get {}: {}", model, error.what()));
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error(
        fmt::format("cannot get {}: {}: {}; set HF_HUB_CACHE to a writable folder with room", model,
                    error.path1().string(), error.code().message()));
  }
}

}  // namespace oriel
