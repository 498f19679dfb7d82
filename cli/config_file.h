// Reads the TOML file of --config: top-level keys that are named as the flags are.
#pragma once

#include <string>
#include <vector>

#include "cli/option_table.h"

namespace oriel {

// Throws Error, naming the file and the line, for bad syntax or an unknown key. Adds to
// `warnings` what is valid but unlikely to be meant.
std::vector<Setting> read_config_file(const std::string& path, std::vector<std::string>& warnings);

// A small file, in UTF-8 if it was saved as UTF-16. Errors call it a `kind`.
std::string read_text_file(const std::string& path, const std::string& kind, std::size_t most);

}  // namespace oriel
