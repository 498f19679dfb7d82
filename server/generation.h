// The one path from a request to the engine and back. A dialect fills in a GenerationRequest and
// supplies a ReplyWriter, which is given the same pieces whether or not the reply is streamed.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/exchange.h"

namespace oriel {

struct GenerationRequest {
  std::vector<std::vector<Token>> prompts;
  std::string prompt_param;  // The field that errors about the prompts name.
  int n = 1;                 // Choice i of prompt p has the index p * n + i.

  SamplingParams sampling;  // Without the seed and the choice.
  std::optional<std::uint64_t> seed;

  int max_tokens = std::numeric_limits<int>::max();
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<Token> stop_tokens;  // Beside the model's own.
  std::vector<std::string> stop_strings;
  bool keep_stop = false;  // Whether what stopped a choice is part of its text.
  bool skip_special_tokens = true;

  bool score_prompts = false;
  bool repeats_prompts = false;  // Whether the reply does, which can make it long to write.
  bool stream = false;
  std::string cache_salt;
};

// Each prompt counts once, however many choices it has.
struct Usage {
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;
  std::int64_t completion_tokens = 0;
};

// One choice's progress: a token, the choice's end, or both.
struct Piece {
  int choice = 0;
  bool first = false;
  std::span<const Token> prompt;
  std::span<const ScoredToken> prompt_scores;  // From the prompt's second token on.

  Token token = kNoToken;
  const ScoredToken* score = nullptr;  // The token's, if logprobs were asked for.
  // Whole characters that cannot be part of a stop string. It may lag the tokens.
  std::string text;

  std::optional<FinishReason> finish;  // kStopToken, kConstraint or kLength.
  std::optional<std::string_view> stop_string;
};

// A dialect's wire format. For a plain reply, only finish() may write to `out`.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual void add(const Piece& piece, const Usage& so_far, std::string& out) = 0;
  virtual void finish(const Usage& usage, std::string& out) = 0;

  // Ends a stream that has begun.
  virtual void fail(const ApiError& error, std::string& out) = 0;
};

// Throws ApiError, naming `param`, for a text that is far too long for the context.
std::vector<Token> encode_prompt(const Service& service, std::string_view text,
                                 EncodeOptions options, const std::string& param);

// Checks the request against the model and the limits, throwing ApiError, and starts it.
std::unique_ptr<Pending> generate(const Service& service, GenerationRequest request,
                                  std::unique_ptr<ReplyWriter> writer, Wake wake);

// For seeds and response ids.
std::uint64_t random_bits();

}  // namespace oriel
