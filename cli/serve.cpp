#include "cli/serve.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <future>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attention/backend.h"
#include "cli/logging.h"
#include "config/error.h"
#include "models/checkpoint.h"
#include "models/families/families.h"
#include "models/generation_config.h"
#include "models/hub/hub.h"
#include "models/model_runner.h"
#include "scheduler/engine.h"
#include "server/server.h"
#include "text/tokenizer.h"

namespace oriel {
namespace {

// The cache's default share of free memory. A host has other programs to leave room for.
constexpr double kHostShare = 0.5;
constexpr double kGpuShare = 0.9;
// By default the cache holds no more sequences of full length than this, or than may run at once.
constexpr int kUsefulSequences = 256;
// With --check-cache the whole pool is resident and is audited every step, so it is kept small.
constexpr std::uint64_t kCheckedPoolBytes = 32U << 20;
constexpr std::uint64_t kMaxBlocks = 1U << 30;
constexpr Position kShortestUsefulSequence = 16;

struct Hardware {
  Backend backend;
  double cache_share = 0;
};

std::string readable_bytes(std::uint64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= 1U << 30) return fmt::format("{:.1f} GiB", value / (1U << 30));
  if (bytes >= 1U << 20) return fmt::format("{:.1f} MiB", value / (1U << 20));
  if (bytes >= 1U << 10) return fmt::format("{:.1f} KiB", value / (1U << 10));
  return fmt::format("{} bytes", bytes);
}

Hardware open_hardware(const ServeOptions& options, DType weight_type) {
  if (options.device != DeviceChoice::kCpu) {
    if (auto gpu = open_cuda_backend(weight_type)) return {std::move(*gpu), kGpuShare};
    if (options.device == DeviceChoice::kCuda) {
      throw Error("--device is cuda, but no NVIDIA GPU was found; check nvidia-smi, or use cpu");
    }
  }
  return {open_cpu_backend(options.threads), kHostShare};
}

void warn_of_unused_weights(const Checkpoint& checkpoint) {
  const std::vector<std::string> names = checkpoint.unused_weights();
  if (names.empty()) return;
  spdlog::warn(
      "config.json does not call for {} of the checkpoint's tensors, such as {}; "
      "answers may be wrong without them",
      names.size(), printable(names.front()));
}

Position requested_length(const ServeOptions& options, const ModelDescription& model) {
  const Position length = options.max_seq_len.value_or(model.context_length);
  if (length <= model.context_length) return length;
  if (model.position_embedding || length > kMaxContextLength) {
    throw Error(fmt::format("--max-seq-len is {}, but this model has positions for only {} tokens",
                            length,
                            model.position_embedding ? model.context_length : kMaxContextLength));
  }
  spdlog::warn("--max-seq-len is {}, past the model's own {}; answers may be poor beyond that",
               length, model.context_length);
  return length;
}

// What one page's worth of tokens costs while every group keeps it.
std::uint64_t blocks_per_page(const CacheShape& cache) {
  std::uint64_t blocks = 0;
  for (const Group& group : cache.groups) blocks += group.blocks_per_page;
  return blocks;
}

int count_blocks(const ServeOptions& options, const Hardware& hardware, const PoolLayout& layout,
                 Position max_seq_len) {
  const std::uint64_t free = hardware.backend.device->free_memory();
  std::uint64_t bytes = 0;
  if (options.kv_cache_size) {
    bytes = *options.kv_cache_size;
    if (bytes > free) {
      spdlog::warn("--kv-cache-size is {}, but only {} of memory is free", readable_bytes(bytes),
                   readable_bytes(free));
    }
  } else {
    const std::uint64_t pages = max_seq_len / layout.cache.page_size + 2;
    const std::uint64_t sequence = pages * blocks_per_page(layout.cache) * layout.block_bytes;
    const std::uint64_t useful =
        options.check_cache ? std::max(kCheckedPoolBytes, sequence)
                            : sequence * std::max(kUsefulSequences, options.max_running_requests);
    const auto share = static_cast<std::uint64_t>(static_cast<double>(free) * hardware.cache_share);
    bytes = std::min(useful, share);
  }
  return static_cast<int>(std::min(bytes / layout.block_bytes, kMaxBlocks));
}

// Lowers the context to what one request can reach, so that every accepted request can finish.
void fit_context(SchedulerSettings& settings, const PoolLayout& layout,
                 std::optional<std::uint64_t> given_size) {
  const Position longest = layout.cache.blocks > 0 ? longest_sequence(settings) : 0;
  if (longest >= settings.max_seq_len) return;
  const std::string cache =
      readable_bytes(given_size.value_or(layout.cache.blocks * layout.block_bytes));
  const char* remedy = given_size ? "raise --kv-cache-size" : "free some memory";
  if (longest < kShortestUsefulSequence) {
    throw Error(fmt::format("a cache of {} holds only {} tokens, since a page of {} takes {}; {}",
                            cache, longest, layout.cache.page_size,
                            readable_bytes(blocks_per_page(layout.cache) * layout.block_bytes),
                            remedy));
  }
  spdlog::warn("lowering the context from {} to {} tokens, the most that a cache of {} holds; {}",
               settings.max_seq_len, longest, cache, remedy);
  settings.max_seq_len = longest;
}

GenerationDefaults read_defaults(const std::filesystem::path& folder, const ModelConfig& config,
                                 int vocab_size, const Tokenizer& tokenizer) {
  return read_generation_defaults(folder, config, vocab_size, [&](const std::string& spelling) {
    const std::vector<Token> tokens = tokenizer.encode(spelling, {.add_special_tokens = false});
    return tokens.size() == 1 ? std::optional(tokens.front()) : std::nullopt;
  });
}

// On standard output whatever the log level, since scripts wait for the address.
void announce(const ServedModel& model, const std::string& family, const Device& device,
              const PoolLayout& layout, const std::string& url) {
  const CacheShape& cache = layout.cache;
  const std::string text = fmt::format(
      "Model:  {} ({}, up to {} tokens)\n"
      "Device: {}\n"
      "Cache:  {} tokens ({})\n"
      "Ready at {}\n"
      "Try:    curl {}/v1/completions -H 'Content-Type: application/json' "
      "-d '{{\"prompt\": \"Once upon a time\", \"max_tokens\": 16}}'\n",
      one_line(model.name), family, model.max_seq_len, device.description(),
      cache.blocks / blocks_per_page(cache) * cache.page_size,
      readable_bytes(cache.blocks * layout.block_bytes), url,
      url.find('[') == std::string::npos ? url : "-g " + url);
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

int serve(const ServeOptions& options) {
  // Whatever can fail quickly comes before the download and the loading.
  Server server(options.host, options.port);
  const std::filesystem::path folder = locate_checkpoint(
      options.model, options.revision,
      [](const std::filesystem::path& configs) { find_family(read_model_config(configs)); });
  const ModelConfig config = read_model_config(folder);
  DescribeModel& describe = find_family(config);
  auto loading_tokenizer = std::async(std::launch::async, Tokenizer::load, folder);
  std::optional<Checkpoint> checkpoint(folder);
  std::optional<ModelDescription> description = describe(config, *checkpoint);
  warn_of_unused_weights(*checkpoint);
  const std::string family = description->family;
  PoolLayout layout = plan_pool_layout(description->attention_shapes(), options.page_size);
  const Position length = requested_length(options, *description);

  const Hardware hardware = open_hardware(options, description->weight_type());
  SchedulerSettings settings{.cache_type = options.cache_type,
                             .max_seq_len = length,
                             .max_running_requests = options.max_running_requests,
                             .max_prefill_length = options.max_prefill_length.value_or(
                                 hardware.backend.default_prefill_length),
                             .check_cache = options.check_cache};
  Model model(*description, *hardware.backend.device, settings.step_limits().max_tokens, length);
  description.reset();
  checkpoint.reset();
  const Tokenizer tokenizer = loading_tokenizer.get();

  layout.cache.blocks = count_blocks(options, hardware, layout, length);
  settings.cache = layout.cache;
  fit_context(settings, layout, options.kv_cache_size);
  const ServedModel served{options.served_model_name.value_or(options.model), model.vocab_size(),
                           settings.max_seq_len,
                           read_defaults(folder, config, model.vocab_size(), tokenizer)};
  ModelRunner runner(model, hardware.backend, layout, settings.step_limits(),
                     options.check_cache ? PoolContents::kPoison : PoolContents::kUntouched);
  Engine engine(settings, runner);
  server.run(served, tokenizer, engine,
             [&] { announce(served, family, *hardware.backend.device, layout, server.url()); });
  return 0;
}

}  // namespace oriel
