#include "models/hub/manifest.h"

#include <optional>
#include <set>

#include "config/model_config.h"
#include "models/hub/names.h"

namespace oriel::hub {

std::vector<std::string> shard_names(const std::filesystem::path& index) {
  constexpr std::size_t kMostShards = 4096;
  const ModelConfig file = ModelConfig::read(index);
  const std::optional<ModelConfig> map = file.object("weight_map");
  if (!map) file.reject("weight_map", "is missing");

  std::set<std::string> names;
  for (const std::string& tensor : map->keys()) {
    const std::string name = map->text(tensor);
    if (!is_relative_name(name) || !name.ends_with(".safetensors"))
      map->reject(tensor, "must name a safetensors file inside the model, not " + printable(name));
    names.insert(name);
  }
  if (names.empty() || names.size() > kMostShards)
    file.reject("weight_map", "must name from 1 to " + std::to_string(kMostShards) + " files");
  return {names.begin(), names.end()};
}

}  // namespace oriel::hub
