// The input is a file's header, a NUL and its data; or, if it opens with no brace, the whole file.
#include "models/source/safetensors.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "tests/fuzz/target.h"

namespace oriel::fuzz::safetensors {
namespace {

std::string file_of(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  const std::string_view header = take_part(input);
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8).append(header).append(input);
}

std::string path_holding(const std::string& bytes) {
  static const int file = memfd_create("safetensors", MFD_CLOEXEC);
  expect(
      ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
      "the input can be written");
  return "/proc/self/fd/" + std::to_string(file);
}

// AddressSanitizer does not watch a mapping, so each tensor is compared with the input.
void check_bytes(const SafetensorsFile& opened, std::string_view file) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), 8);
  const auto header = nlohmann::json::parse(file.substr(8, length), nullptr, false);
  if (header.is_discarded()) return;  // Ours also reads what Python writes, such as NaN.
  const std::string_view data = file.substr(8 + length);
  std::vector<bool> owned(data.size());
  for (const auto& [name, tensor] : opened.tensors()) {
    const nlohmann::json& offsets = header.at(name).at("data_offsets");
    const std::size_t begin = offsets.at(0);
    const std::size_t end = offsets.at(1);
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes.data()),
                                 tensor.bytes.size());
    expect(end <= data.size() && bytes == data.substr(begin, end - begin),
           "a tensor is the bytes that the header names");
    for (std::size_t at = begin; at < end; ++at) {
      expect(!owned[at], "no byte is in two tensors");
      owned[at] = true;
    }
    if (!tensor.type) continue;
    double needed = *tensor.type == DType::kF32 ? 4 : 2;
    for (const std::int64_t size : tensor.shape) needed *= static_cast<double>(size);
    expect(needed == static_cast<double>(bytes.size()), "a tensor has the bytes of its shape");
  }
}

bool run(std::string_view input) {
  const std::string file = file_of(input);
  const auto opened = unless_refused([&] { return SafetensorsFile(path_holding(file)); });
  if (opened) check_bytes(*opened, file);
  return opened.has_value();
}

const Registration kRegistration("safetensors", run);

}  // namespace
}  // namespace oriel::fuzz::safetensors
