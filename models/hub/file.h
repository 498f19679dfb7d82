// An open file in the cache. Every failure is a std::filesystem::filesystem_error naming its path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace oriel::hub {

class File {
 public:
  // Opens for reading and writing, and creates the file and its folders if need be.
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] std::size_t read_at(std::uint64_t offset, std::span<char> buffer) const;
  void write_at(std::uint64_t offset, std::string_view bytes);
  void clear();

  // Gives the file its final name, once its bytes are on the disk.
  void publish_as(const std::filesystem::path& name);

  // Takes the flock that huggingface_hub takes, until the file closes. False if another holds it.
  [[nodiscard]] bool try_lock();

 private:
  void check(bool succeeded) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace oriel::hub
