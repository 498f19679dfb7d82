#include "cli/serve.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

#include "cli/access_values.h"
#include "cli/cache_size.h"
#include "cli/device_watch.h"
#include "cli/loaded_model.h"
#include "cli/log_output.h"
#include "cli/logging.h"
#include "cli/signals.h"
#include "cli/tiers.h"
#include "compute/cpu/runtime/resources.h"
#include "models/source/generation_config.h"
#include "scheduler/engine.h"
#include "server/fingerprint.h"
#include "server/server.h"
#include "text/utf8.h"

namespace oriel {
namespace {

// On standard output whatever the log level, since scripts wait for the address.
void announce(const ServedModel& model, const PlannedModel& plan, const std::string& details,
              const std::string& url) {
  const std::string text = fmt::format(
      "Model:  {} ({}, up to {} tokens)\n"
      "Chat:   {}\n"
      "Defaults: {}\n"
      "Device: {}\n"
      "{}"
      "Ready at {}\n"
      "Try:    curl {}/v1/completions -H 'Content-Type: application/json' "
      "-d '{{\"prompt\": \"Once upon a time\", \"max_tokens\": 16}}'\n",
      one_line(model.name), plan.family, model.max_seq_len, one_line(plan.chat->description()),
      one_line(describe_defaults(model.defaults)), plan.ranks->description(), details, url,
      url.find('[') == std::string::npos ? url : "-g " + url);
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

void reload_keys(AccessOptions access, Server& server) {
  if (!access.api_key_file) return spdlog::info("SIGHUP: there is no --api-key-file to reload");
  try {
    // Opening a pipe could wait for ever, and then the server could not be stopped.
    if (std::error_code ignored; std::filesystem::is_other(*access.api_key_file, ignored)) {
      throw Error(*access.api_key_file + " (--api-key-file) is not a regular file");
    }
    load_key_file(access);
    server.replace_keys(std::move(access.api_keys));
  } catch (const Error& error) {
    spdlog::error("Keeping the old keys: {}", error.what());
  }
}

// The CPU's pool and activations become resident only as they are used.
std::size_t spare_memory(const PlannedModel& plan, bool gpu) {
  return cpu::available_memory("", gpu ? 0 : plan.memory.cache + plan.needs.activations);
}

}  // namespace

void serve(const ServeOptions& options) {
  // Whatever can fail quickly comes before the download and the loading.
  Server server(options.host, options.port, {.drain = std::chrono::seconds(options.drain_timeout)},
                {.running = static_cast<std::size_t>(options.max_running_requests),
                 .queued = static_cast<std::size_t>(options.max_queued_requests)},
                options.access, {options.log_format, options.log_prompts});
  DeviceWatch watch(std::chrono::seconds(options.device_timeout));
  const LocatedCheckpoint located = locate_model(options);
  const std::filesystem::path& folder = located.folder;
  Tiers tiers(options);
  PlannedModel plan(options, folder);
  const Backend& backend = plan.ranks->select(0);
  const bool gpu = backend.device->traits().is_gpu;
  if (gpu && options.skip_self_test) {
    spdlog::warn("--skip-self-test is set, so nothing has checked this GPU's answers");
  }
  const CacheIdentity identity(options, backend, plan.weights->description, plan.length);
  tiers.identify(folder, plan.weights->checkpoint, identity);
  LoadedModel model(plan, gpu && !options.skip_self_test);

  ServedModel served{utf8::mended(options.served_model_name.value_or(options.model)),
                     model.vocab_size(),
                     plan.settings.max_seq_len,
                     plan.defaults,
                     served_cache(plan.layout, plan.settings),
                     utf8::mended(options.model),
                     options.tensor_parallel_size,
                     system_fingerprint(folder, options, identity.arithmetic())};
  const std::vector<std::unique_ptr<Tier>> open_tiers = tiers.open(backend, model.copier());
  for (const std::unique_ptr<Tier>& tier : open_tiers) plan.settings.tiers.push_back(tier.get());
  std::string details = plan.describe_memory() + tiers.description();
  if (const auto& report = model.self_test()) details += "Check:  " + report->summary() + "\n";
  if (!located.commit.empty()) details += "Commit: " + located.describe_commit() + "\n";
  located.note_start();
  Engine engine(plan.settings, model.runner());
  write_log_in_background();
  served.spare_memory = spare_memory(plan, gpu);
  const SignalWatch signals([&] { server.drain(); }, [&] { reload_keys(options.access, server); });
  watch.while_serving(engine, [&] {
    server.run(served, *plan.tokenizer, *plan.chat, engine,
               [&] { announce(served, plan, details, server.url()); });
  });
}

}  // namespace oriel
