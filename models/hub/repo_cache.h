// One model's part of the Hugging Face cache, laid out as huggingface_hub lays it out:
//
//   models--ORG--NAME/blobs/ETAG                a file's bytes, named by their hash
//   models--ORG--NAME/snapshots/COMMIT/FILE     a relative link to a blob
//   models--ORG--NAME/refs/REVISION             the commit that a branch or tag last named
//   models--ORG--NAME/.no_exist/COMMIT/FILE     says that the commit has no such file
//   .locks/models--ORG--NAME/ETAG.lock          held while a blob is written
//
// Oriel adds two of its own:
//
//   models--ORG--NAME/.oriel/served/REVISION    the commit that the last start served
//   models--ORG--NAME/.oriel/outline            the outline, while it is being checked
//
// Whatever is in a snapshot is complete. Every name given must have passed its check in names.h.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace oriel::hub {

class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const std::string& repo_id);

  [[nodiscard]] std::filesystem::path blobs() const { return root_ / "blobs"; }
  [[nodiscard]] std::filesystem::path partial_blob(const std::string& etag) const;
  [[nodiscard]] std::filesystem::path lock(const std::string& etag) const;
  [[nodiscard]] std::filesystem::path snapshot(const std::string& commit) const;
  [[nodiscard]] std::filesystem::path outline() const { return root_ / ".oriel/outline"; }
  [[nodiscard]] std::filesystem::path served(const std::string& revision) const {
    return root_ / ".oriel/served" / revision;
  }

  [[nodiscard]] std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit_of(const std::string& revision, const std::string& commit) const;

  [[nodiscard]] bool has(const std::string& commit, const std::string& file) const;
  void add(const std::string& commit, const std::string& file, const std::string& etag) const;

  [[nodiscard]] bool known_absent(const std::string& commit, const std::string& file) const;
  void mark_absent(const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path root_;
};

}  // namespace oriel::hub
