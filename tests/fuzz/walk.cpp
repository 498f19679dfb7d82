#include "tests/fuzz/walk.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "config/error.h"
#include "tests/text/reply/chat_rig.h"

namespace oriel::fuzz {
namespace {

constexpr std::size_t kLongestWalk = 120;
constexpr int kByteTokens = 256;

std::vector<Token> allowed_by(TokenMask mask) {
  std::vector<Token> tokens;
  for (std::size_t word = 0; word < mask.size(); ++word) {
    for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1) {
      tokens.push_back(Token{static_cast<int>(32 * word) + std::countr_zero(bits)});
    }
  }
  return tokens;
}

const std::vector<Token>& stops() {
  static const std::vector<Token> tokens =
      test::small_vocabulary().encode("</s><|call|><|return|><|eom_id|><|tool_response>");
  return tokens;
}

}  // namespace

const GrammarCompiler& compiler_for_input() {
  static std::optional<GrammarCompiler> compiler;
  static int uses = 0;
  if (uses++ % 64 == 0) compiler.emplace(test::small_vocabulary().tokenizer());
  return *compiler;
}

std::string text_of(const std::vector<Token>& tokens, Token stop) {
  std::string text;
  for (const Token token : tokens) {
    if (token != stop) text += test::small_vocabulary().tokenizer().bytes(token);
  }
  return text;
}

bool allows(TokenMask mask, Token token) {
  const std::size_t word = raw(token) / 32;
  return mask.empty() || (word < mask.size() && ((mask[word] >> (raw(token) % 32)) & 1) != 0);
}

bool has_stopped(const std::vector<Token>& tokens) {
  return !tokens.empty() && std::ranges::count(stops(), tokens.back()) > 0;
}

std::vector<Token> walk(TokenConstraint& constraint, std::minstd_rand& random) {
  // Without a liking for these, a reply would seldom end.
  static const std::vector<Token> closing =
      cut("</s>\"}],<|\"|>[/THINK]<channel|><|end|><|message|>", nullptr);
  std::vector<Token> tokens;
  while (tokens.size() < kLongestWalk && !has_stopped(tokens)) {
    const TokenMask mask = constraint.mask();
    std::vector<Token> choices;
    if (mask.empty() || random() % 2 == 0) {
      std::ranges::copy_if(closing, std::back_inserter(choices),
                           [&](Token token) { return allows(mask, token); });
    }
    if (choices.empty()) choices = allowed_by(mask);
    expect(!choices.empty(), "no mask is a dead end");
    constraint.accept(tokens.emplace_back(choices[random() % choices.size()]));
  }
  return tokens;
}

std::vector<Token> cut(std::string_view text, std::minstd_rand* random) {
  struct Longer {
    std::string_view bytes;
    Token token;
    bool special;
  };
  static const auto by_first_byte = [] {
    const Tokenizer& tokenizer = test::small_vocabulary().tokenizer();
    std::vector<std::vector<Longer>> lists(kByteTokens);
    for (int id = kByteTokens; id < tokenizer.size(); ++id) {
      const std::string_view bytes = tokenizer.bytes(Token{id});
      lists[static_cast<unsigned char>(bytes[0])].push_back(
          {bytes, Token{id}, tokenizer.is_special(Token{id})});
    }
    return lists;
  }();
  std::vector<Token> tokens;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    Longer chosen{text.substr(0, 1), Token{byte}, false};
    for (const Longer& longer : by_first_byte[byte]) {
      if (chosen.special || !text.starts_with(longer.bytes)) continue;
      // It may not take the first byte of a special token.
      const bool may = random != nullptr && longer.bytes != "\n</" && (*random)() % 4 != 0;
      if (longer.special || may) chosen = longer;
    }
    tokens.push_back(chosen.token);
    text.remove_prefix(chosen.bytes.size());
  }
  return tokens;
}

}  // namespace oriel::fuzz
