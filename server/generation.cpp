#include "server/generation.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <utility>

#include "server/json_fields.h"
#include "server/limits.h"
#include "server/mailbox.h"
#include "text/stop_strings.h"

namespace oriel {
namespace {

// About a millisecond of writing, counted in tokens and logprobs.
constexpr std::size_t kHeavyReply = 4096;

// Clients match the first sentence and the code before they shorten a conversation.
ApiError too_long(const ServedModel& model, const std::string& param, std::string_view size) {
  return {400,
          fmt::format("This model's maximum context length is {} tokens. However, your prompt {}. "
                      "Please reduce the length of the prompt.",
                      model.max_seq_len, size),
          param, "context_length_exceeded"};
}

void check_prompt(std::span<const Token> prompt, const GenerationRequest& request,
                  const ServedModel& model) {
  const std::string& param = request.prompt_param;
  if (prompt.empty()) {
    throw bad_request(param, fmt::format("'{}' must have at least one token.", param));
  }
  const std::size_t output = std::min(request.max_tokens, 1);
  if (std::cmp_greater(prompt.size() + output, model.max_seq_len)) {
    throw too_long(model, param,
                   fmt::format("resulted in {} tokens{}", prompt.size(),
                               output > 0 ? ", which leaves no room for the completion" : ""));
  }
  // A tokenizer can hold added tokens that the model has no embedding for.
  checked_token(raw(*std::ranges::max_element(prompt)), model.vocab_size, param);
}

void check_total(const std::string& param, std::string_view what, std::size_t total,
                 std::size_t most) {
  if (total <= most) return;
  throw bad_request(param, fmt::format("Over all its choices this request has {} {}, but the limit "
                                       "is {}. Split it, or ask for less.",
                                       total, what, most));
}

void check(const GenerationRequest& request, const ServedModel& model) {
  check_total("n", "completions", request.prompts.size() * request.n, kMaxChoices);
  std::size_t prompt_tokens = 0;
  std::size_t output_tokens = 0;
  for (const std::vector<Token>& prompt : request.prompts) {
    check_prompt(prompt, request, model);
    prompt_tokens += request.n * prompt.size();
    output_tokens +=
        request.n * std::min<std::size_t>(request.max_tokens, model.max_seq_len - prompt.size());
  }
  check_total(request.prompt_param, "prompt tokens", prompt_tokens, kMaxPromptTokens);
  if (const std::optional<int> top = request.sampling.top_logprobs) {
    const std::size_t scored = output_tokens + (request.score_prompts ? prompt_tokens : 0);
    check_total("logprobs", "tokens to score", scored, kMaxScoredTokens);
    check_total("logprobs", "logprobs", scored * (*top + 1), kMaxLogprobs);
  }
}

std::vector<Token> all_stop_tokens(const GenerationRequest& request, const ServedModel& model) {
  std::vector<Token> tokens = request.stop_tokens;
  for (const std::int32_t id : model.defaults.stop_token_ids) {
    if (!request.ignore_eos && id >= 0 && id < model.vocab_size) tokens.push_back(Token{id});
  }
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

class Generation final : public Pending {
 public:
  Generation(const Service& service, GenerationRequest request, std::unique_ptr<ReplyWriter> writer,
             Wake wake)
      : engine_(service.engine),
        choices_share_(service.quotas.choices),
        prompt_tokens_share_(service.quotas.prompt_tokens),
        request_(std::move(request)),
        writer_(std::move(writer)),
        prompts_(request_.prompts.size()),
        mailbox_(std::make_shared<Mailbox>(
            Mailbox::Settings{static_cast<int>(prompts_.size()), request_.n,
                              request_.sampling.top_logprobs.has_value(), request_.stream},
            std::move(wake))) {
    const StoppingDetokenizer text(
        Detokenizer(service.tokenizer, Detokenizer::Start::kAfterText,
                    request_.skip_special_tokens),
        StopMatcher(request_.stop_strings,
                    request_.keep_stop ? StopMatcher::Hit::kKept : StopMatcher::Hit::kCut),
        request_.min_tokens);
    choices_.assign(prompts_.size() * request_.n, Choice{text});
    unfinished_ = choices_.size();
    for (const auto& prompt : request_.prompts) usage_.prompt_tokens += std::ssize(prompt);
    choices_share_.resize(choices_.size());
    // Each choice has its own copy of the biases, and one takes the memory of two tokens.
    prompt_tokens_share_.resize(usage_.prompt_tokens * request_.n +
                                2 * request_.sampling.logit_bias.size() * choices_.size());
    if (request_.repeats_prompts) prompt_tokens_to_write_ = usage_.prompt_tokens * request_.n;
    submit(all_stop_tokens(request_, service.model));
  }

  ~Generation() override {
    for (std::size_t i = 0; i < ids_.size(); ++i) {
      if (!choices_[i].finished) engine_.abort(ids_[i]);
    }
  }

  bool advance(Response& response) override {
    mailbox_->collect(mail_);
    if (mail_.error && !response.event_stream) throw ApiError(*mail_.error);

    std::string& out = response.body;
    for (PromptReport& report : mail_.reports) open_prompt(report, out);
    for (std::size_t i = 0; i < mail_.letters.size(); ++i) {
      const Letter& letter = mail_.letters[i];
      const ScoredToken* score = mail_.scores.empty() ? nullptr : &mail_.scores[i];
      Prompt& prompt = prompts_[letter.choice / request_.n];
      if (request_.score_prompts && !prompt.reported) {
        prompt.early.emplace_back(letter, *score);
      } else {
        write(letter, score, out);
      }
    }

    if (mail_.error) {
      writer_->fail(*mail_.error, out);
    } else if (unfinished_ == 0) {
      writer_->finish(usage_, out);
    }
    if (request_.stream && !out.empty()) response.event_stream = true;
    return mail_.error || unfinished_ == 0;
  }

  [[nodiscard]] bool is_heavy() const override {
    const std::size_t per_token = 1 + request_.sampling.top_logprobs.value_or(0);
    return (mailbox_->unread() + prompt_tokens_to_write_) * per_token > kHeavyReply;
  }

  void interrupt(const ApiError& reason) override { mailbox_->fail(reason); }

  [[nodiscard]] std::string summary() const override {
    const std::size_t output = usage_.completion_tokens + mailbox_->unread();
    std::string line = fmt::format(" prompt={} cached={} output={}", usage_.prompt_tokens,
                                   usage_.cached_tokens, output);
    if (mail_.error) line += fmt::format(" error=\"{}\"", excerpt(mail_.error->what()));
    return line;
  }

 private:
  struct Prompt {
    bool reported = false;
    std::vector<ScoredToken> scores;
    // Only the first choice scores the prompt, so its siblings can get ahead of the scores that
    // their own replies must open with.
    std::vector<std::pair<Letter, ScoredToken>> early;
  };

  struct Choice {
    StoppingDetokenizer text;
    bool started = false;
    bool finished = false;
  };

  void submit(const std::vector<Token>& stop_tokens) {
    const std::uint64_t fresh_seed = random_bits();
    std::vector<Engine::Submission> submissions(choices_.size());
    for (int choice = 0; choice < std::ssize(choices_); ++choice) {
      const int prompt = choice / request_.n;
      Request& request = submissions[choice].request;
      request = {.prompt = request_.prompts[prompt],
                 .sampling = request_.sampling,
                 .max_tokens = request_.max_tokens,
                 .min_tokens = request_.min_tokens,
                 .stop_tokens = stop_tokens,
                 .score_prompt = request_.score_prompts && choice % request_.n == 0,
                 .cache_salt = request_.cache_salt};
      // A seeded prompt draws in a batch what it draws alone. Unseeded twins must differ.
      request.sampling.seed = request_.seed.value_or(fresh_seed + prompt);
      request.sampling.choice = choice % request_.n;
      if (!request_.stop_strings.empty()) {
        request.constraint = std::make_unique<StoppingDetokenizer>(choices_[choice].text);
      }
      // The connection may be stuck in a write when its mailbox overflows, so the sink aborts.
      submissions[choice].sink = [mailbox = mailbox_, &engine = engine_, choice](Event&& event) {
        const RequestId id = event.request;
        const bool running = !event.finish;
        if (!mailbox->post(choice, std::move(event)) && running) engine.abort(id);
      };
    }
    ids_ = engine_.submit(std::move(submissions));
  }

  void open_prompt(PromptReport& report, std::string& out) {
    Prompt& prompt = prompts_[report.prompt];
    prompt.reported = true;
    prompt.scores = std::move(report.scores);
    usage_.cached_tokens += report.cached_tokens;
    for (const auto& [letter, score] : std::exchange(prompt.early, {})) write(letter, &score, out);
  }

  void write(const Letter& letter, const ScoredToken* score, std::string& out) {
    Choice& choice = choices_[letter.choice];
    const int prompt = letter.choice / request_.n;
    Piece piece{.choice = letter.choice,
                .first = !std::exchange(choice.started, true),
                .prompt = request_.prompts[prompt],
                .prompt_scores = prompts_[prompt].scores,
                .token = letter.token,
                .finish = letter.finish};
    if (piece.first && request_.repeats_prompts) prompt_tokens_to_write_ -= piece.prompt.size();
    if (letter.token != kNoToken) {
      ++usage_.completion_tokens;
      piece.score = score;
      if (letter.finish != FinishReason::kStopToken || request_.keep_stop) {
        piece.text = choice.text.push(letter.token);
      }
    }
    if (letter.finish) {
      piece.text += choice.text.finish();
      piece.stop_string = choice.text.hit();
      choice.finished = true;
      --unfinished_;
    }
    writer_->add(piece, usage_, out);
  }

  Engine& engine_;
  Share choices_share_;
  Share prompt_tokens_share_;
  const GenerationRequest request_;
  std::unique_ptr<ReplyWriter> writer_;
  std::vector<Prompt> prompts_;
  std::vector<Choice> choices_;
  std::vector<RequestId> ids_;
  std::shared_ptr<Mailbox> mailbox_;
  Mail mail_;
  Usage usage_;
  std::size_t unfinished_ = 0;
  std::size_t prompt_tokens_to_write_ = 0;
};

}  // namespace

std::vector<Token> encode_prompt(const Service& service, std::string_view text,
                                 EncodeOptions options, const std::string& param) {
  const std::size_t most =
      std::max(kMaxPromptBytes, kMaxPromptBytesPerPosition * service.model.max_seq_len);
  if (text.size() > most) {
    throw too_long(service.model, param,
                   fmt::format("has {} bytes, past the limit of {}", text.size(), most));
  }
  return service.tokenizer.encode(text, options);
}

std::unique_ptr<Pending> generate(const Service& service, GenerationRequest request,
                                  std::unique_ptr<ReplyWriter> writer, Wake wake) {
  check(request, service.model);
  return std::make_unique<Generation>(service, std::move(request), std::move(writer),
                                      std::move(wake));
}

std::uint64_t random_bits() {
  thread_local std::mt19937_64 generator = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  return generator();
}

}  // namespace oriel
