#include "models/hub/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace oriel::hub {

File::File(std::filesystem::path path) : path_(std::move(path)) {
  std::filesystem::create_directories(path_.parent_path());
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  check(descriptor_ >= 0);
}

File::~File() { close(descriptor_); }

std::uint64_t File::size() const {
  struct stat status{};
  check(fstat(descriptor_, &status) == 0);
  return static_cast<std::uint64_t>(status.st_size);
}

std::size_t File::read_at(std::uint64_t offset, std::span<char> buffer) const {
  const ssize_t count =
      pread(descriptor_, buffer.data(), buffer.size(), static_cast<off_t>(offset));
  check(count >= 0);
  return static_cast<std::size_t>(count);
}

void File::write_at(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    check(count > 0);
    offset += static_cast<std::uint64_t>(count);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void File::clear() { check(ftruncate(descriptor_, 0) == 0); }

void File::publish_as(const std::filesystem::path& name) {
  check(fsync(descriptor_) == 0 || errno == EINVAL);
  std::filesystem::rename(path_, name);
}

// A file system without locks counts as locked by us. That costs at most a repeated download: two
// writers put the same bytes at the same offsets, and each verifies the result.
bool File::try_lock() { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

void File::check(bool succeeded) const {
  if (succeeded) return;
  const std::error_code cause(errno, std::generic_category());
  throw std::filesystem::filesystem_error("cannot use the file", path_, cause);
}

}  // namespace oriel::hub
