// locate_checkpoint MODEL REVISION: prints the checkpoint's folder. It lets the tests try the hub
// client on repositories that are not loadable models.

#include <cstdio>

#include "cli/logging.h"
#include "config/error.h"
#include "models/hub/hub.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  oriel::start_logging(oriel::LogLevel::kInfo);
  const auto refuse_empty_config = [](const std::filesystem::path& folder) {
    if (std::filesystem::is_empty(folder / "config.json")) throw oriel::Error("empty config");
  };
  try {
    std::puts(oriel::locate_checkpoint(argv[1], argv[2], refuse_empty_config).c_str());
    return 0;
  } catch (const oriel::Error& error) {
    std::fprintf(stderr, "error: %s\n", oriel::one_line(error.what()).c_str());
    return 1;
  }
}
