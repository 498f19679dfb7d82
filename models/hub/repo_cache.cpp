#include "models/hub/repo_cache.h"

#include <fstream>
#include <random>
#include <system_error>

#include "models/hub/file.h"
#include "models/hub/names.h"
#include "models/hub/settings.h"

namespace oriel::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string repo_id) {
  if (const std::size_t slash = repo_id.find('/'); slash != std::string::npos)
    repo_id.replace(slash, 1, "--");
  return "models--" + repo_id;
}

// Random, because containers that share a cache also share process ids.
fs::path scratch_name(const fs::path& folder) {
  return folder / ("." + std::to_string(std::random_device()()) + ".tmp");
}

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

}  // namespace

RepoCache::RepoCache(const fs::path& cache, const std::string& repo_id)
    : root_(cache / folder_name(repo_id)) {}

fs::path RepoCache::partial_blob(const std::string& etag) const {
  return blobs() / (etag + ".incomplete");
}

fs::path RepoCache::lock(const std::string& etag) const {
  return root_.parent_path() / ".locks" / root_.filename() / (etag + ".lock");
}

fs::path RepoCache::snapshot(const std::string& commit) const {
  return root_ / "snapshots" / commit;
}

std::optional<std::string> RepoCache::commit_of(const std::string& revision) const {
  std::string commit = is_sha1(revision) ? revision : read_word(root_ / "refs" / revision);
  if (!is_sha1(commit)) return std::nullopt;
  return commit;
}

void RepoCache::set_commit_of(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path ref = root_ / "refs" / revision;
  fs::create_directories(ref.parent_path());
  File file(scratch_name(root_));
  file.write_at(0, commit);
  file.publish_as(ref);
}

bool RepoCache::has(const std::string& commit, const std::string& file) const {
  return is_file(snapshot(commit) / file);
}

void RepoCache::add(const std::string& commit, const std::string& file,
                    const std::string& etag) const {
  const fs::path link = snapshot(commit) / file;
  const fs::path blob = blobs() / etag;
  fs::create_directories(link.parent_path());
  const fs::path scratch = scratch_name(root_);
  std::error_code no_links;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), scratch, no_links);
  // Where there are no symbolic links (exFAT, some network shares), the snapshot holds the bytes.
  fs::rename(no_links ? blob : scratch, link);
}

bool RepoCache::known_absent(const std::string& commit, const std::string& file) const {
  return is_file(root_ / ".no_exist" / commit / file);
}

// The mark only saves a request, so a read-only cache does without it.
void RepoCache::mark_absent(const std::string& commit, const std::string& file) const {
  const fs::path mark = root_ / ".no_exist" / commit / file;
  std::error_code read_only;
  fs::create_directories(mark.parent_path(), read_only);
  std::ofstream(mark).close();
}

}  // namespace oriel::hub
