#include "text/grammar/grammar.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <unordered_map>

#include "text/grammar/matcher.h"
#include "text/grammar/rule_network.h"

namespace oriel {

class Grammar {
 public:
  explicit Grammar(grammar::Network compiled) : network(std::move(compiled)) {}

  const grammar::Network network;
};

namespace {

// Spells out a rule, so that equal spellings mean equal grammars. A repeated text is spelled once.
class RuleKey {
 public:
  explicit RuleKey(const Rule& rule) { add(rule); }

  std::string spelling;

 private:
  void add(std::int64_t number) { spelling.append(std::to_string(number)).push_back(' '); }

  void add(const std::string& text) {
    const auto [entry, added] = texts_.try_emplace(text, std::ssize(texts_));
    add(entry->second);
    if (!added) return;
    add(std::ssize(text));
    spelling += text;
  }

  void add(const Rule& rule) {
    for (const int number : {static_cast<int>(rule.kind), raw(rule.token), rule.least, rule.most,
                             raw(rule.string_delimiter), static_cast<int>(rule.parts.size()),
                             static_cast<int>(rule.excluded.size()), static_cast<int>(rule.occurs),
                             rule.lenient ? 1 : 0, rule.distinct ? 1 : 0}) {
      add(number);
    }
    add(rule.text);
    add(rule.pointer);
    for (const std::string& text : rule.excluded) add(text);
    for (const Rule& part : rule.parts) add(part);
  }

  std::unordered_map<std::string_view, std::int64_t> texts_;
};

// Looking ahead keeps the states that it passes, so an accepted draft's masks are not made twice.
class GrammarConstraint : public TokenConstraint {
 public:
  GrammarConstraint(std::shared_ptr<const Grammar> compiled, std::span<const Token> stop_tokens)
      : grammar_(std::move(compiled)),
        stop_tokens_(stop_tokens.begin(), stop_tokens.end()),
        now_{grammar::Matcher(grammar_->network)} {
    std::size_t words = grammar_->network.vocabulary->mask_words();
    for (const Token token : stop_tokens_)
      words = std::max<std::size_t>(words, raw(token) / 32 + 1);
    now_.mask.resize(words);
  }

  Verdict accept(Token token) override {
    if (!ahead_.empty() && ahead_.front().last == token) {
      now_ = std::move(ahead_.front());
      ahead_.pop_front();
    } else {
      ahead_.clear();
      expect(take(now_, token), "a sampled token is one that the mask allowed");
    }
    const bool stuck = stop_tokens_.empty() && now_.matcher.whole() && is_empty(mask());
    return stuck ? Verdict::kStop : Verdict::kContinue;
  }

  TokenMask mask() override { return mask_of(now_); }

  void look_ahead(std::span<const Token> draft, std::span<TokenMask> masks) override {
    ahead_.clear();
    mask_of(now_);
    for (std::size_t i = 0; i < draft.size(); ++i) {
      State next = ahead_.empty() ? now_ : ahead_.back();
      if (!take(next, draft[i])) return;
      masks[i] = mask_of(ahead_.emplace_back(std::move(next)));
    }
  }

 private:
  struct State {
    grammar::Matcher matcher;
    Token last = kNoToken;
    std::vector<std::uint32_t> mask;
    bool current = false;  // Whether `mask` is that of `matcher`.
  };

  static bool is_empty(TokenMask mask) {
    return std::ranges::all_of(mask, [](std::uint32_t word) { return word == 0; });
  }

  // A stop token that is not part of the rule changes nothing. With ignore_eos, more may follow it.
  bool take(State& state, Token token) const {
    state.last = token;
    if (!state.matcher.take(token)) return std::ranges::count(stop_tokens_, token) > 0;
    state.current = state.current && state.matcher.unmoved();
    return true;
  }

  TokenMask mask_of(State& state) const {
    if (state.current) return state.mask;
    std::ranges::fill(state.mask, 0);
    state.matcher.allow_next(state.mask);
    for (const Token token : stop_tokens_) settle_stop(state, token);
    state.current = true;
    return state.mask;
  }

  // A stop token may also be the rule's own last token, or the only way on.
  void settle_stop(State& state, Token token) const {
    std::uint32_t& word = state.mask[raw(token) / 32];
    const std::uint32_t bit = 1U << (raw(token) % 32);
    if (state.matcher.whole()) {
      word |= bit;
    } else if ((word & bit) != 0) {
      grammar::Matcher after = state.matcher;
      const bool special = grammar_->network.vocabulary->tokenizer().is_special(token);
      if (special && after.take(token) && after.whole()) return;
      word &= ~bit;
      if (is_empty(state.mask)) word |= bit;
    }
  }

  std::shared_ptr<const Grammar> grammar_;
  std::vector<Token> stop_tokens_;
  State now_;
  std::list<State> ahead_;
};

}  // namespace

struct GrammarCompiler::Parts {
  struct Entry {
    std::string key;
    std::shared_ptr<const Grammar> compiled;

    [[nodiscard]] std::size_t bytes() const { return 1024 + key.size() + compiled->network.bytes; }
  };

  explicit Parts(const Tokenizer& model_tokenizer) : tokenizer(model_tokenizer) {}

  std::shared_ptr<const Grammar> find(std::string_view key) {
    const std::lock_guard lock(mutex);
    const auto found = index.find(key);
    if (found == index.end()) return nullptr;
    recent.splice(recent.begin(), recent, found->second);
    return found->second->compiled;
  }

  void keep(Entry entry) {
    const std::lock_guard lock(mutex);
    if (index.contains(entry.key)) return;
    bytes += entry.bytes();
    recent.push_front(std::move(entry));
    index.emplace(recent.front().key, recent.begin());
    for (; bytes > grammar::kCacheBytes; recent.pop_back()) {
      bytes -= recent.back().bytes();
      index.erase(recent.back().key);
    }
  }

  const Tokenizer& tokenizer;
  std::once_flag arranged;
  std::shared_ptr<const grammar::Vocabulary> vocabulary;
  std::mutex mutex;
  std::list<Entry> recent;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index;
  std::size_t bytes = 0;
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer)
    : parts_(std::make_unique<Parts>(tokenizer)) {}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::compile(const Rule& rule) const {
  RuleKey key(rule);
  if (auto kept = parts_->find(key.spelling)) return kept;
  std::call_once(parts_->arranged, [&] {
    parts_->vocabulary = std::make_shared<grammar::Vocabulary>(parts_->tokenizer);
  });
  auto compiled = std::make_shared<const Grammar>(grammar::compile_rule(rule, parts_->vocabulary));
  parts_->keep({std::move(key.spelling), compiled});
  return compiled;
}

std::unique_ptr<TokenConstraint> follow(std::shared_ptr<const Grammar> grammar,
                                        std::span<const Token> stop_tokens) {
  return std::make_unique<GrammarConstraint>(std::move(grammar), stop_tokens);
}

}  // namespace oriel
