// One memory-mapped safetensors file. Once it has opened, every tensor lies inside the file, apart
// from the others, and holds as many bytes as its type and shape need.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compute/tensor.h"

namespace oriel {

struct StoredTensor {
  std::string type_name;      // As the file spells it: "BF16".
  std::optional<DType> type;  // Empty unless it is one that we compute with.
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
};

class SafetensorsFile {
 public:
  // Throws Error.
  explicit SafetensorsFile(const std::filesystem::path& path);

  [[nodiscard]] const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

 private:
  std::shared_ptr<const std::byte> mapping_;
  std::map<std::string, StoredTensor> tensors_;
};

// Takes part of a mapped tensor out of the process's resident memory. It stays readable.
void drop_mapped_pages(std::span<const std::byte> bytes);

}  // namespace oriel
