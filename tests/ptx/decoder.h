// Turns the text of one kernel into its decoded form.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tests/ptx/kernel.h"
#include "tests/ptx/tokens.h"

namespace oriel::ptx {

struct Variable {
  std::string_view name;
  std::size_t bytes = 0;
  std::size_t alignment = 0;
};

// Reads what follows the state space in a declaration, such as `.align 8 .b8 name[24]`.
Variable read_variable(Tokens& tokens);

// The tokens start at the name that follows `.entry`.
Kernel decode_entry(Tokens tokens, std::span<const std::string> dynamic_shared_names);

}  // namespace oriel::ptx
