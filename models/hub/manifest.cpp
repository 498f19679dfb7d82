#include "models/hub/manifest.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "config/error.h"
#include "models/hub/names.h"

namespace oriel::hub {

std::vector<std::string> shard_names(const std::filesystem::path& index) {
  constexpr std::size_t kLargestIndex = 64 << 20;
  constexpr std::size_t kMostShards = 4096;
  const std::string source = index.filename();
  if (std::filesystem::file_size(index) > kLargestIndex) throw Error(source + " is over 64 MiB");

  const auto json = nlohmann::json::parse(std::ifstream(index), nullptr, false);
  const auto weight_map = json.find("weight_map");
  if (weight_map == json.end() || !weight_map->is_object() || weight_map->empty())
    throw Error(source + " is not JSON with a weight_map");

  std::set<std::string> names;
  for (const nlohmann::json& shard : *weight_map) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : shard.type_name();
    if (!is_relative_name(name) || !name.ends_with(".safetensors"))
      throw Error(std::string(source)
                      .append(" may name only safetensors files inside the model, not ")
                      .append(name, 0, 200));
    names.insert(name);
  }
  if (names.size() > kMostShards) throw Error(source + " names over 4096 files");
  return {names.begin(), names.end()};
}

}  // namespace oriel::hub
