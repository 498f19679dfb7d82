// Reads the TOML file of --config: top-level keys that are named as the flags are.
#pragma once

#include <string>
#include <vector>

#include "cli/option_table.h"

namespace oriel {

// Throws Error, naming the file and the line, for bad syntax or an unknown key. Adds to
// `warnings` what is valid but unlikely to be meant.
std::vector<Setting> read_config_file(const std::string& path, std::vector<std::string>& warnings);

}  // namespace oriel
