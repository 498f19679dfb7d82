#include "runtime/log/log_output.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

namespace oriel {
namespace {

constexpr std::size_t kMostWaitingBytes = 4 << 20;
constexpr std::chrono::seconds kLongestFlush{2};

struct LogBacklog {
  std::mutex mutex;
  std::condition_variable changed;
  std::string lines;
  std::size_t unwritten = 0;  // With what the thread has taken.
  bool in_background = false;
};

// Never destroyed, since its thread may be stuck in a write when the process ends.
LogBacklog& log_backlog() {
  static LogBacklog& backlog = *new LogBacklog;
  return backlog;
}

void write_to_stderr(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(STDERR_FILENO, bytes.data(), bytes.size());
    if (written < 0 && errno == EAGAIN) {
      pollfd watched{.fd = STDERR_FILENO, .events = POLLOUT};
      ::poll(&watched, 1, -1);
    } else if (written < 0 && errno != EINTR) {
      return;
    }
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

[[noreturn]] void write_backlog(LogBacklog& backlog) {
  std::unique_lock lock(backlog.mutex);
  for (;;) {
    backlog.changed.wait(lock, [&] { return !backlog.lines.empty(); });
    const std::string lines = std::exchange(backlog.lines, {});
    lock.unlock();
    write_to_stderr(lines);
    lock.lock();
    backlog.unwritten -= lines.size();
    backlog.changed.notify_all();
  }
}

}  // namespace

bool write_log_line(const std::string& line) {
  LogBacklog& backlog = log_backlog();
  const std::lock_guard lock(backlog.mutex);
  if (!backlog.in_background) {
    write_to_stderr(line);
    return true;
  }
  if (backlog.unwritten + line.size() > kMostWaitingBytes) return false;
  backlog.lines += line;
  backlog.unwritten += line.size();
  backlog.changed.notify_all();
  return true;
}

void write_log_in_background() {
  struct stat status{};
  if (::fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode)) return;
  LogBacklog& backlog = log_backlog();
  const std::lock_guard lock(backlog.mutex);
  if (std::exchange(backlog.in_background, true)) return;
  std::thread([&backlog] { write_backlog(backlog); }).detach();
}

void flush_log() {
  LogBacklog& backlog = log_backlog();
  std::unique_lock lock(backlog.mutex);
  backlog.changed.wait_for(lock, kLongestFlush, [&] { return backlog.unwritten == 0; });
}

}  // namespace oriel
