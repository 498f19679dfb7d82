// locate_checkpoint MODEL REVISION: prints the checkpoint's folder. It lets the tests try the hub
// client on repositories that are not loadable models. It never waits to try again, but appends
// the seconds to the file that WAITS names, which is the mock hub's clock.

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "config/error.h"
#include "models/hub/hub.h"
#include "runtime/log/logging.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  oriel::start_logging(oriel::LogLevel::kInfo);
  const auto refuse_empty_config = [](const std::filesystem::path& folder) {
    if (std::filesystem::is_empty(folder / "config.json")) throw oriel::Error("empty config");
  };
  const auto note_wait = [](std::chrono::duration<double> time) {
    if (const char* file = std::getenv("WAITS"))
      std::ofstream(file, std::ios::app) << time.count() << '\n';
  };
  try {
    const oriel::LocatedCheckpoint located =
        oriel::locate_checkpoint(argv[1], argv[2], {.small_files = refuse_empty_config}, note_wait);
    std::puts(located.folder.c_str());
    return 0;
  } catch (const oriel::Error& error) {
    std::fprintf(stderr, "error: %s\n", oriel::one_line(error.what()).c_str());
    return 1;
  }
}
