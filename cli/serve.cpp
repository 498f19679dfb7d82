#include "cli/serve.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/cache_size.h"
#include "cli/device_watch.h"
#include "cli/hardware.h"
#include "cli/log_output.h"
#include "cli/logging.h"
#include "cli/signals.h"
#include "cli/tiers.h"
#include "config/error.h"
#include "models/checkpoint.h"
#include "models/families/families.h"
#include "models/generation_config.h"
#include "models/hub/hub.h"
#include "models/hub/progress.h"
#include "models/memory_plan.h"
#include "models/model_runner.h"
#include "models/pool_runner.h"
#include "models/precision.h"
#include "models/ranks_runner.h"
#include "models/shard.h"
#include "scheduler/engine.h"
#include "server/server.h"
#include "text/chat/chat_format.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace oriel {
namespace {

// What a GPU must have free beside the cache once the weights are loaded.
constexpr std::uint64_t kGpuScratchBytes = 256U << 20;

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

// Without the cache and its tiers, which are known once memory has been planned.
SchedulerSettings scheduler_settings(const ServeOptions& options, const Backend& backend,
                                     Position length) {
  return {.cache_type = options.cache_type,
          .max_seq_len = length,
          .max_running_requests = options.max_running_requests,
          .max_prefill_length = options.max_prefill_length.value_or(backend.default_prefill_length),
          .check_cache = options.check_cache,
          .replay = options.window_replay,
          .speculation = options.speculation,
          .costs = backend.device->queues_work() ? kGpuCosts : kCpuCosts};
}

MemoryPlan plan_and_warn(const MemoryNeeds& needs, const Ranks& ranks,
                         const ServeOptions& options) {
  const FreeMemory free = free_memory_of(ranks);
  MemoryPlan plan = plan_memory(needs, free, options);
  const std::uint64_t model = needs.weights + needs.all_experts() + needs.activations;
  if (!free.gpu && model + plan.cache > free.host) {
    spdlog::warn("--kv-cache-size is {}, but only {} of memory is free beside the model",
                 readable_bytes(plan.cache), readable_bytes(free.host - model));
  }
  return plan;
}

GenerationDefaults read_defaults(const std::filesystem::path& folder, const ModelConfig& config,
                                 const ModelDescription& model, const Tokenizer& tokenizer) {
  return read_generation_defaults(folder, config, model, [&](const std::string& spelling) {
    const std::vector<Token> tokens = tokenizer.encode(spelling, {.add_special_tokens = false});
    return tokens.size() == 1 ? std::optional(tokens.front()) : std::nullopt;
  });
}

PerRank<Model> load_shares(std::span<const ModelDescription> shares, Ranks& ranks,
                           ModelOptions options, std::uint64_t stored_bytes) {
  hub::Progress progress("Loading weights", stored_bytes, 0);
  options.progress = [&](std::size_t bytes) { progress.advance(static_cast<std::int64_t>(bytes)); };
  return {ranks, [&](int rank) {
            return std::make_unique<Model>(shares[rank], ranks.select(rank), options);
          }};
}

std::string describe_memory(const MemoryNeeds& needs, const MemoryPlan& plan) {
  std::string text = fmt::format("Memory: {} of weights, {} of activations\n",
                                 readable_bytes(needs.weights + needs.all_experts()),
                                 readable_bytes(needs.activations));
  return needs.experts == 0 ? text : text + fmt::format("MoE:    {}\n", plan.experts_note);
}

// On standard output whatever the log level, since scripts wait for the address.
void announce(const ServedModel& model, const std::string& family, const ChatFormat& chat,
              const Ranks& ranks, const std::string& memory, const std::string& url) {
  const std::string text = fmt::format(
      "Model:  {} ({}, up to {} tokens)\n"
      "Chat:   {}\n"
      "Device: {}\n"
      "{}"
      "Ready at {}\n"
      "Try:    curl {}/v1/completions -H 'Content-Type: application/json' "
      "-d '{{\"prompt\": \"Once upon a time\", \"max_tokens\": 16}}'\n",
      one_line(model.name), family, model.max_seq_len, one_line(chat.description()),
      ranks.description(), memory, url, url.find('[') == std::string::npos ? url : "-g " + url);
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

void serve(const ServeOptions& options) {
  // Otherwise NCCL takes buffers at each algorithm's first use, when the cache has all the memory.
  if (options.tensor_parallel_size > 1) setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  // Whatever can fail quickly comes before the download and the loading.
  Server server(options.host, options.port, {.drain = std::chrono::seconds(options.drain_timeout)},
                {.running = static_cast<std::size_t>(options.max_running_requests),
                 .queued = static_cast<std::size_t>(options.max_queued_requests)},
                options.access, {options.log_format, options.log_prompts});
  const std::filesystem::path folder = locate_checkpoint(
      options.model, options.revision,
      [](const std::filesystem::path& configs) { find_family(read_model_config(configs)); });
  Tiers tiers(options);
  const ModelConfig config = read_model_config(folder);
  DescribeModel& describe = find_family(config);
  auto loading_tokenizer = std::async(std::launch::async, Tokenizer::load, folder);
  std::optional<Checkpoint> checkpoint(std::in_place, folder, read_quantization(config, folder));
  std::optional<ModelDescription> description = describe(config, *checkpoint);
  warn_of_unused_weights(*checkpoint);
  const std::string family = description->family;
  std::vector<ModelDescription> shares = shard_model(*description, options.tensor_parallel_size);
  PoolLayout layout = plan_pool_layout(
      shares[0].attention_shapes(), shares[0].recurrent_shapes(), options.page_size,
      options.kv_cache_dtype == KvCacheDtype::kFp8 ? KvFormat::kFp8 : KvFormat::k16Bit);
  const Position length = requested_length(options, *description);

  DeviceWatch watch(std::chrono::seconds(options.device_timeout));
  Ranks ranks = open_ranks(options, description->weight_type());
  const Backend& backend = ranks.select(0);
  const Tokenizer tokenizer = loading_tokenizer.get();
  const GenerationDefaults defaults = read_defaults(folder, config, *description, tokenizer);
  const ChatFormat chat = ChatFormat::load(folder, family, tokenizer, options.chat);

  SchedulerSettings settings = scheduler_settings(options, backend, length);
  const int max_rows = settings.step_limits().max_tokens;
  const bool gpu = backend.device->queues_work();
  for (ModelDescription& share : shares)
    choose_precision(share, bits_of(options.quantization), gpu);
  const int sampled_rows = gpu ? options.max_running_requests : 0;
  const ShareNeeds share_needs = needs_of(shares, backend, max_rows, sampled_rows);
  MemoryNeeds needs = share_needs.largest;
  int graph_rows = std::min(options.cuda_graph_max_bs, sampled_rows);
  const std::uint64_t graph_bytes =
      DecodeGraphs::planned_bytes(graph_rows, static_cast<int>(description->blocks.size()));
  needs.activations += graph_bytes;
  add_cache_needs(options, settings, layout, needs);
  // Limits far past what fits are the planner's to refuse, since it says which flag would help.
  plan_memory(needs, free_memory_of(ranks), options);
  const std::uint64_t kernel_bytes =
      try_cache_kernels(ranks.select(0), layout, settings.step_limits());
  needs.activations += kernel_bytes;
  MemoryPlan plan = plan_and_warn(needs, ranks, options);
  size_cache(plan, options, layout, settings);
  if (plan.cached_experts) graph_rows = 0;  // Offload waits for each layer's routing.

  tiers.identify(folder, *checkpoint, *description, length);
  const PerRank<Model> models = load_shares(
      shares, ranks, {max_rows, length, plan.cached_experts, sampled_rows}, share_needs.stored);
  shares.clear();
  description.reset();
  checkpoint.reset();
  // Another process may have taken some of the GPU meanwhile.
  const std::uint64_t still_to_come = kernel_bytes + graph_bytes + kGpuScratchBytes;
  if (const auto free = free_memory_of(ranks).gpu;
      free && !options.kv_cache_size && *free < plan.cache + still_to_come) {
    plan.cache = *free - std::min(*free, still_to_come);
    size_cache(plan, options, layout, settings);
  }

  const PerRank<PoolMemory> pools(ranks, [&](int rank) {
    return std::make_unique<PoolMemory>(
        ranks.select(rank), layout,
        options.check_cache ? PoolContents::kPoison : PoolContents::kUntouched);
  });
  PoolCopier copier(pools.all());
  settings.max_blocks = copier.most_blocks();

  const ServedModel served{utf8::mended(options.served_model_name.value_or(options.model)),
                           models[0].vocab_size(),
                           settings.max_seq_len,
                           defaults,
                           served_cache(layout, settings),
                           utf8::mended(options.model),
                           options.tensor_parallel_size};
  const PerRank<ModelRunner> runners(ranks, [&](int rank) {
    return std::make_unique<ModelRunner>(models[rank], ranks.select(rank),
                                         pools[rank].largest_layout(), pools[rank].data(),
                                         settings.step_limits(), graph_rows);
  });
  RanksRunner steps(ranks, runners);
  PoolRunner runner(steps, copier);
  const std::vector<std::unique_ptr<Tier>> open_tiers = tiers.open(backend, copier);
  for (const std::unique_ptr<Tier>& tier : open_tiers) settings.tiers.push_back(tier.get());
  const std::string memory = fmt::format("{}Cache:  {}\n{}", describe_memory(needs, plan),
                                         describe_cache(layout), tiers.description());
  Engine engine(settings, runner);
  write_log_in_background();
  const DrainOnSignal signals([&] { server.drain(); });
  watch.while_serving(engine, [&] {
    server.run(served, tokenizer, chat, engine,
               [&] { announce(served, family, chat, ranks, memory, server.url()); });
  });
}

}  // namespace oriel
