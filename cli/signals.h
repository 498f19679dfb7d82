// SIGTERM, SIGINT and SIGHUP. They are caught from the start, since the first process of a
// container ignores a signal that it has no handler for.
#pragma once

#include <functional>
#include <thread>

namespace oriel {

// SIGTERM or SIGINT then ends the process at once, unless a SignalWatch takes it. Until the server
// is ready nothing is lost by that, so SIGTERM gives the status 0. SIGHUP waits for the watch.
void catch_signals();

// While it lives, SIGHUP calls `reload`, and the first of the other two calls `drain`, on a thread
// of its own. A second of those ends the process, with 128 plus its number as the status.
class SignalWatch {
 public:
  SignalWatch(std::function<void()> drain, std::function<void()> reload);
  ~SignalWatch();

 private:
  std::thread thread_;
};

}  // namespace oriel
