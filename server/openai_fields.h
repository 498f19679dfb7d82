// The request fields that OpenAI's dialects share, with vLLM's additions to them.
#pragma once

#include "server/generation.h"
#include "server/json_fields.h"

namespace oriel {

// Reads everything but the prompts, the logprobs and the token limit, which each dialect spells in
// its own way.
GenerationRequest read_generation_fields(const JsonBody& body, const ServedModel& model,
                                         int max_tokens);

enum class StreamUsage { kNever, kAtEnd, kInEveryChunk };

StreamUsage read_stream_usage(const JsonBody& body);

// Throws a 400 if the field asks for anything. Ignoring it would pass for having honoured it.
void refuse_if_set(const Field& field);

}  // namespace oriel
