// The dialect of POST /v1/completions.

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "server/cache_report.h"
#include "server/completion_logprobs.h"
#include "server/handlers.h"
#include "server/ids.h"
#include "server/limits.h"
#include "server/openai_fields.h"
#include "server/token_text.h"

namespace oriel {
namespace {

constexpr int kDefaultMaxTokens = 16;

struct ReplyOptions {
  std::vector<std::string> echoes;  // Each prompt's text, if it is to be echoed.
  bool token_ids = false;
  CompletionLogprobs::Labels labels = CompletionLogprobs::Labels::kText;
  StreamUsage usage = StreamUsage::kNever;
};

// Pieces collect in their choice's draft. A stream writes the draft out after each piece and a
// plain reply only at the end, so the two cannot disagree.
class CompletionWriter final : public ReplyWriter {
 public:
  CompletionWriter(const Service& service, const GenerationRequest& request, ReplyOptions options)
      : tokenizer_(service.tokenizer),
        options_(std::move(options)),
        n_(request.n),
        stream_(request.stream),
        logprobs_(request.sampling.top_logprobs.has_value()),
        skip_special_tokens_(request.skip_special_tokens),
        own_stop_tokens_(request.stop_tokens),
        drafts_(request.prompts.size() * request.n) {
    JsonWriter(head_)
        .field("id", random_id("cmpl-"))
        .field("object", "text_completion")
        .field("created", std::time(nullptr))
        .field("model", service.model.name);
  }

  void add(const Piece& piece, const Usage& so_far, std::string& out) override {
    Draft& draft = drafts_[piece.choice];
    if (piece.first) open(draft, piece);
    draft.text += piece.text;
    if (options_.token_ids && piece.token != kNoToken) draft.token_ids.push_back(piece.token);
    if (piece.score != nullptr) {
      draft.logprobs->add(piece.token, piece.score, draft.offsets->next(piece.token));
    }
    if (piece.finish) close(draft, piece);
    if (!stream_) return;
    const bool counted = options_.usage == StreamUsage::kInEveryChunk;
    write_event(piece.choice, piece.choice + 1, counted ? &so_far : nullptr, out);
  }

  void finish(const Usage& usage, std::string& out) override {
    if (!stream_) return write_object(0, drafts_.size(), &usage, out);
    if (options_.usage != StreamUsage::kNever || !usage.cache_reports.empty()) {
      write_event(0, 0, &usage, out);
    }
    out += "data: [DONE]\n\n";
  }

  void fail(const ApiError& error, std::string& out) override {
    out += fmt::format("data: {}\n\ndata: [DONE]\n\n", openai_error(error));
  }

 private:
  struct Draft {
    std::string text;
    std::vector<Token> token_ids;
    std::span<const Token> prompt_token_ids;
    std::optional<CompletionLogprobs> logprobs;
    std::optional<OffsetCounter> offsets;
    std::string ending = R"("finish_reason":null,"stop_reason":null)";
  };

  void open(Draft& draft, const Piece& piece) const {
    if (!options_.echoes.empty()) draft.text = options_.echoes[piece.choice / n_];
    draft.prompt_token_ids = piece.prompt;
    if (!logprobs_) return;
    draft.logprobs.emplace(tokenizer_, options_.labels);
    draft.offsets.emplace(tokenizer_, skip_special_tokens_, count_characters(draft.text));
    if (options_.echoes.empty()) return;

    expect(piece.prompt_scores.size() + 1 == piece.prompt.size(), "a prompt is scored whole");
    const std::vector<std::size_t> offsets = align(tokenizer_, piece.prompt, draft.text);
    for (std::size_t i = 0; i < piece.prompt.size(); ++i) {
      const ScoredToken* score = i == 0 ? nullptr : &piece.prompt_scores[i - 1];
      draft.logprobs->add(piece.prompt[i], score, offsets[i]);
    }
  }

  void close(Draft& draft, const Piece& piece) const {
    draft.ending.clear();
    JsonWriter json(draft.ending);
    const bool stopped = piece.stop_string || piece.finish != FinishReason::kLength;
    json.field("finish_reason", stopped ? "stop" : "length").key("stop_reason");
    if (piece.stop_string) {
      json.value(*piece.stop_string);
    } else if (stopped && std::ranges::count(own_stop_tokens_, piece.token) > 0) {
      json.value(piece.token);
    } else {
      json.null();
    }
  }

  void write_event(std::size_t begin, std::size_t end, const Usage* usage, std::string& out) {
    out += "data: ";
    write_object(begin, end, usage, out);
    out += "\n\n";
  }

  void write_object(std::size_t begin, std::size_t end, const Usage* usage, std::string& out) {
    JsonWriter json(out);
    json.begin_object().verbatim(head_).key("choices").begin_array();
    for (std::size_t choice = begin; choice < end; ++choice) flush_choice(choice, json);
    json.end_array().key("usage");
    usage != nullptr ? write_usage(*usage, json) : json.null();
    if (usage != nullptr && (!stream_ || begin == end))
      write_cache_reports(usage->cache_reports, json);
    json.end_object();
  }

  void flush_choice(std::size_t choice, JsonWriter& json) {
    Draft& draft = drafts_[choice];
    json.begin_object().field("index", choice).field("text", std::exchange(draft.text, {}));
    json.key("logprobs");
    if (draft.logprobs) {
      draft.logprobs->flush(json);
    } else {
      json.null();
    }
    json.verbatim(draft.ending);
    if (options_.token_ids) {
      json.field("token_ids", std::exchange(draft.token_ids, {}));
      const std::span<const Token> prompt = std::exchange(draft.prompt_token_ids, {});
      if (!prompt.empty()) json.field("prompt_token_ids", prompt);
    }
    json.end_object();
  }

  static JsonWriter& write_usage(const Usage& usage, JsonWriter& json) {
    json.begin_object().field("prompt_tokens", usage.prompt_tokens);
    json.field("completion_tokens", usage.completion_tokens);
    json.field("total_tokens", usage.prompt_tokens + usage.completion_tokens);
    json.key("prompt_tokens_details").begin_object().field("cached_tokens", usage.cached_tokens);
    return json.end_object().end_object();
  }

  const Tokenizer& tokenizer_;
  const ReplyOptions options_;
  const int n_;
  const bool stream_;
  const bool logprobs_;
  const bool skip_special_tokens_;
  const std::vector<Token> own_stop_tokens_;
  std::string head_;  // The members that every chunk repeats.
  std::vector<Draft> drafts_;
};

// Each is a string or a list of token ids.
std::vector<Field> list_prompts(const Field& field) {
  if (field.is_string() || field.starts_with_number()) return {field};
  if (!field.is_list() || !field.is_set()) {
    field.reject("a string, a list of token ids, or a list of either");
  }
  return field.items(kMaxPrompts);
}

std::vector<Token> read_prompt(const Field& prompt, const Service& service, EncodeOptions options) {
  if (prompt.is_string()) return encode_prompt(service, prompt.string(), options, "prompt");
  if (!prompt.is_list()) prompt.reject("a string or a list of token ids");
  return prompt.tokens(service.model.vocab_size);
}

std::vector<std::string> echo_texts(const std::vector<Field>& prompts,
                                    const GenerationRequest& request, const Tokenizer& tokenizer) {
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    bytes += prompts[i].is_string() ? prompts[i].string().size()
                                    : decoded_size(tokenizer, request.prompts[i]);
  }
  check_decoded_size(bytes * request.n, "echo");

  std::vector<std::string> texts;
  texts.reserve(prompts.size());
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    texts.push_back(prompts[i].is_string() ? std::string(prompts[i].string())
                                           : tokenizer.decode(request.prompts[i], false));
  }
  return texts;
}

}  // namespace

void create_completion(const Service& service, const HttpRequest& http, Response& response) {
  const JsonBody body(http.body);
  const int max_tokens = body["max_tokens"].integer(0, Field::kUnbounded, kDefaultMaxTokens);
  GenerationRequest request = read_generation_fields(body, service.model, max_tokens);
  refuse_if_set(body["suffix"]);
  if (const Field format = body["response_format"]["type"];
      format.present() && format.string() != "text") {
    format.reject("\"text\"");
  }
  if (body["best_of"].integer(1, Field::kUnbounded, 1) > request.n) {
    body["best_of"].reject("at most 'n', since every choice that is generated is returned");
  }
  if (const Field logprobs = body["logprobs"]; logprobs.present()) {
    const int most = std::min(kMaxTopLogprobs, service.model.vocab_size);
    request.sampling.top_logprobs = logprobs.integer(0, most);
  }

  ReplyOptions options{.token_ids = body["return_token_ids"].boolean(false),
                       .usage = read_stream_usage(body)};
  if (body["return_tokens_as_token_ids"].boolean(false)) {
    options.labels = CompletionLogprobs::Labels::kTokenIds;
  }
  const bool echo = body["echo"].boolean(false);
  request.score_prompts = echo && request.sampling.top_logprobs;
  request.repeats_prompts = echo || options.token_ids;

  // Last, so that a wrong field is refused before a long prompt is tokenized.
  const EncodeOptions encoding{.add_special_tokens = body["add_special_tokens"].boolean(true)};
  const std::vector<Field> prompts = list_prompts(body["prompt"]);
  request.prompt_param = "prompt";
  for (const Field& prompt : prompts) {
    request.prompts.push_back(read_prompt(prompt, service, encoding));
  }
  if (echo) options.echoes = echo_texts(prompts, request, service.tokenizer);

  auto writer = std::make_unique<CompletionWriter>(service, request, std::move(options));
  response.pending = generate(service, std::move(request), std::move(writer), http);
}

}  // namespace oriel
