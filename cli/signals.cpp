#include "cli/signals.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <utility>

namespace oriel {
namespace {

enum class Stage { kLoading, kServing, kEnding };

std::atomic<Stage> process_stage = Stage::kLoading;
std::atomic<bool> signalled = false;
std::atomic<bool> hung_up = false;
std::atomic<bool> watch_is_over = false;
sem_t signal_waits;

void on_signal(int number) {
  if (number == SIGHUP) {
    hung_up = true;
    sem_post(&signal_waits);
    return;
  }
  const Stage stage = process_stage.exchange(Stage::kEnding);
  if (stage == Stage::kLoading && number == SIGTERM) _exit(0);
  if (stage != Stage::kServing) _exit(128 + number);
  signalled = true;
  sem_post(&signal_waits);
}

}  // namespace

void catch_signals() {
  sem_init(&signal_waits, 0, 0);
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) sigaction(number, &action, nullptr);
}

SignalWatch::SignalWatch(std::function<void()> drain, std::function<void()> reload)
    : thread_([drain = std::move(drain), reload = std::move(reload)] {
        while (!signalled && !watch_is_over) {
          sem_wait(&signal_waits);
          if (hung_up.exchange(false)) reload();
        }
        if (signalled) drain();
      }) {
  process_stage = Stage::kServing;
}

SignalWatch::~SignalWatch() {
  watch_is_over = true;
  process_stage = Stage::kEnding;
  sem_post(&signal_waits);
  thread_.join();
}

}  // namespace oriel
