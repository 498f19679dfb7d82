#include "weights/readers/tensor_store.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "config/error.h"
#include "config/model_config.h"

namespace oriel {

bool TensorStore::has(const std::string& name, std::string_view type_name) const {
  const StoredTensor* const tensor = find(name);
  return tensor != nullptr && tensor->type_name == type_name;
}

const StoredTensor& TensorStore::use(const std::string& name, const TensorShape& shape,
                                     std::string_view packed_type) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    const bool packed = has(name + "_packed") || has(name.substr(0, name.rfind('.')) + ".qweight");
    throw Error(fmt::format("{} lacks the tensor {}, which its config.json calls for{}", origin_,
                            name,
                            packed && name.ends_with("weight")
                                ? "; packed integers can stand for it only in a linear layer, and "
                                  "with a quantization_config that describes them"
                                : ""));
  }
  const StoredTensor& stored = found->second;
  if (packed_type.empty() ? !stored.type : stored.type_name != packed_type) {
    throw Error(fmt::format(
        "{}: the tensor {} has type {}; only {} supported{}", origin_, name,
        printable(stored.type_name),
        packed_type.empty() ? "BF16, F16 and F32 are" : fmt::format("{} is", packed_type),
        stored.type_name.starts_with("F8")
            ? ", and F8_E4M3 in linear layers if config.json has an FP8 quantization_config"
            : ""));
  }
  if (stored.shape != shape) {
    throw Error(fmt::format("{}: the tensor {} has shape [{}], but config.json calls for [{}]",
                            origin_, name, fmt::join(stored.shape, ", "), fmt::join(shape, ", ")));
  }
  used_.insert(name);
  return stored;
}

const StoredTensor* TensorStore::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second : nullptr;
}

void TensorStore::reject(const std::string& name, std::string_view problem) const {
  throw Error(fmt::format("{}: the tensor {} {}", origin_, name, problem));
}

void TensorStore::ignore(const std::string& prefix) const {
  for (auto it = tensors_.lower_bound(prefix); it != tensors_.end(); ++it) {
    if (!it->first.starts_with(prefix)) break;
    used_.insert(it->first);
  }
}

void TensorStore::require_finite(const std::string& name, const StoredTensor& scales) const {
  for (std::size_t at = 0; at < scales.bytes.size(); at += size_of(*scales.type)) {
    if (std::isfinite(read_float(&scales.bytes[at], *scales.type))) continue;
    reject(name, "holds a scale that is not finite");
  }
}

}  // namespace oriel
