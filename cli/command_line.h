// Works out what a run of `oriel` is asked to do. A flag overrides the environment, which overrides
// the configuration file; every value is validated, even one that is overridden.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/options.h"

namespace oriel {

using Environment = std::map<std::string, std::string>;

struct Command {
  std::optional<ServeOptions> serve;  // Empty if there is only `output` to print.
  std::string output;                 // The answer to --help or --version.
  std::vector<std::string> warnings;
};

// `arguments` leaves out the program's name. Throws Error for anything wrong in them, in the
// environment or in the file.
Command parse_command_line(const std::vector<std::string>& arguments,
                           const Environment& environment);

}  // namespace oriel
