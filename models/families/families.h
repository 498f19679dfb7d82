// The model families. Each is one function that describes a checkpoint's model from its
// config.json; the table in families.cpp says which one serves which model_type.
#pragma once

#include "config/model_config.h"
#include "models/description.h"
#include "models/source/checkpoint.h"

namespace oriel {

using DescribeModel = ModelDescription(const ModelConfig& file, const Checkpoint& checkpoint);

// Throws Error, listing the supported ones, if the config's architecture is not among them.
DescribeModel& find_family(const ModelConfig& config);

DescribeModel describe_gemma2;
DescribeModel describe_gemma3;
DescribeModel describe_gemma4;
DescribeModel describe_gemma4_unified;
DescribeModel describe_gpt2;
DescribeModel describe_gpt_oss;
DescribeModel describe_granite_hybrid;
DescribeModel describe_llama;
DescribeModel describe_mistral;
DescribeModel describe_mixtral;
DescribeModel describe_qwen2;
DescribeModel describe_qwen3;
DescribeModel describe_qwen3_5;
DescribeModel describe_qwen3_5_moe;
DescribeModel describe_qwen3_moe;

}  // namespace oriel
