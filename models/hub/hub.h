// Turns --model and --revision into a local folder that holds the checkpoint. A hub model lives in
// the standard Hugging Face cache, with every file from one commit and verified before it is used.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace oriel {

// Sees a folder that has the configs and the tokenizer, before any weights are downloaded. It
// throws Error to spare the user the download of a model that cannot be served.
using CheckpointPreview = std::function<void(const std::filesystem::path& folder)>;

// `model` is a folder, which is used as it is, or a hub id, whose missing files are downloaded.
// `revision` is a branch, a tag or a commit. Throws Error if the checkpoint cannot be had.
std::filesystem::path locate_checkpoint(const std::string& model, const std::string& revision,
                                        const CheckpointPreview& preview = {});

}  // namespace oriel
