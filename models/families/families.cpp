#include "models/families/families.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace oriel {
namespace {

struct Family {
  std::string_view model_type;
  std::string_view architecture;  // It is used only if a config has no model_type.
  DescribeModel* describe;
};

constexpr std::array kFamilies{
    Family{"gemma2", "Gemma2ForCausalLM", describe_gemma2},
    Family{"gemma3", "Gemma3ForConditionalGeneration", describe_gemma3},
    Family{"gemma3_text", "Gemma3ForCausalLM", describe_gemma3},
    Family{"gemma4", "Gemma4ForConditionalGeneration", describe_gemma4},
    Family{"gemma4_text", "Gemma4ForCausalLM", describe_gemma4},
    Family{"gemma4_unified", "Gemma4UnifiedForConditionalGeneration", describe_gemma4_unified},
    Family{"gemma4_unified_text", "Gemma4UnifiedForCausalLM", describe_gemma4_unified},
    Family{"gpt2", "GPT2LMHeadModel", describe_gpt2},
    Family{"gpt_oss", "GptOssForCausalLM", describe_gpt_oss},
    Family{"granitemoehybrid", "GraniteMoeHybridForCausalLM", describe_granite_hybrid},
    Family{"llama", "LlamaForCausalLM", describe_llama},
    Family{"ministral", "MinistralForCausalLM", describe_mistral},
    Family{"mistral", "MistralForCausalLM", describe_mistral},
    Family{"mixtral", "MixtralForCausalLM", describe_mixtral},
    Family{"qwen2", "Qwen2ForCausalLM", describe_qwen2},
    Family{"qwen3", "Qwen3ForCausalLM", describe_qwen3},
    Family{"qwen3_5", "Qwen3_5ForConditionalGeneration", describe_qwen3_5},
    Family{"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", describe_qwen3_5_moe},
    Family{"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", describe_qwen3_5_moe},
    Family{"qwen3_5_text", "Qwen3_5ForCausalLM", describe_qwen3_5},
    Family{"qwen3_moe", "Qwen3MoeForCausalLM", describe_qwen3_moe},
};

std::string supported_types() {
  std::string list;
  for (const Family& family : kFamilies) {
    list.append(list.empty() ? "" : ", ").append(family.model_type);
  }
  return list;
}

// A classifier shares its family's layers, so with tied embeddings it would load and talk nonsense.
bool generates_text(std::string_view architecture) {
  return !architecture.ends_with("Classification") && !architecture.ends_with("QuestionAnswering");
}

}  // namespace

DescribeModel& find_family(const ModelConfig& config) {
  const std::vector<std::string> architectures = config.texts("architectures");
  const bool by_type = architectures.empty() || config.has("model_type");
  const std::string name = by_type ? config.text("model_type") : architectures.front();
  const auto* family =
      std::ranges::find(kFamilies, name, by_type ? &Family::model_type : &Family::architecture);
  if (family == kFamilies.end()) {
    config.reject(by_type ? "model_type" : "architectures",
                  printable(name) + " is not supported; the types that are: " + supported_types());
  }
  if (!architectures.empty() && !generates_text(architectures.front())) {
    config.reject("architectures", printable(architectures.front()) + " does not generate text");
  }
  return *family->describe;
}

}  // namespace oriel
