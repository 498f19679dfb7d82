#include "models/generation_config.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <system_error>
#include <vector>

namespace oriel {
namespace {

ModelConfig read_if_present(const std::filesystem::path& file) {
  std::error_code ignored;
  return std::filesystem::exists(file, ignored) ? ModelConfig::read(file)
                                                : ModelConfig::parse("{}", file.string());
}

std::vector<std::int64_t> listed_stop_tokens(const ModelConfig& generation,
                                             const ModelConfig& config) {
  for (const ModelConfig& part :
       {generation, config, config.object("text_config").value_or(config)}) {
    if (part.has("eos_token_id")) return part.integers("eos_token_id");
  }
  return {};
}

std::optional<std::string> tokenizer_eos(const ModelConfig& tokenizer) {
  if (!tokenizer.has("eos_token")) return std::nullopt;
  return tokenizer.has_object("eos_token") ? tokenizer.object("eos_token")->text("content")
                                           : tokenizer.text("eos_token");
}

}  // namespace

GenerationDefaults read_generation_defaults(const std::filesystem::path& folder,
                                            const ModelConfig& config,
                                            const ModelDescription& model,
                                            const FindToken& find_token) {
  const ModelConfig generation = read_if_present(folder / "generation_config.json");
  GenerationDefaults defaults{
      .temperature = generation.optional_number("temperature", 0, 100),
      .top_p = generation.optional_number("top_p", 0, 1),
      .top_k = generation.optional_integer("top_k", -1, std::numeric_limits<int>::max()),
      .min_p = generation.optional_number("min_p", 0, 1),
      .repetition_penalty = generation.optional_number("repetition_penalty", 0.01, 100)};
  if (defaults.top_k == -1) defaults.top_k = 0;

  // A chat fine-tune often names its end-of-turn token in the tokenizer's config alone.
  std::vector<std::int64_t> ids = listed_stop_tokens(generation, config);
  std::vector<std::string> spellings = model.stop_spellings;
  if (const auto spelling = tokenizer_eos(read_if_present(folder / "tokenizer_config.json"))) {
    spellings.push_back(*spelling);
  }
  for (const std::string& spelling : spellings) {
    if (const std::optional<Token> token = find_token(spelling)) ids.push_back(raw(*token));
  }
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  for (const std::int64_t id : ids) {
    if (id >= 0 && id < model.vocab_size())
      defaults.stop_token_ids.push_back(static_cast<std::int32_t>(id));
  }
  return defaults;
}

}  // namespace oriel
