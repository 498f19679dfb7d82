// Which of some names a mistyped one was meant to be. A name that merely looks alike is no answer,
// since following such a hint would set something that the user never meant to.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace oriel {

// The one name that `given` is a typing error away from, or else the only one that it begins.
std::optional<std::string_view> likely_name(std::string_view given,
                                            std::span<const std::string_view> names);

}  // namespace oriel
