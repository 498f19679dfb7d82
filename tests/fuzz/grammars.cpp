// The input is a grammar, or after a slash a regex. Replies are drawn through its masks.
#include <algorithm>

#include "tests/fuzz/target.h"
#include "tests/fuzz/walk.h"
#include "tests/text/reply/chat_rig.h"
#include "text/grammar/grammar.h"

namespace oriel::fuzz::grammars {
namespace {

// Whether the masks allow the text byte by byte, and then a stop.
bool takes(const std::shared_ptr<const Grammar>& grammar, std::span<const Token> stop,
           std::string_view text) {
  const std::unique_ptr<TokenConstraint> constraint = follow(grammar, stop);
  for (const char byte : text) {
    const Token token{static_cast<unsigned char>(byte)};
    if (!allows(constraint->mask(), token)) return false;
    constraint->accept(token);
  }
  return allows(constraint->mask(), stop[0]);
}

bool run(std::string_view input) {
  if (!is_utf8(input)) return false;  // The server lets no such text through.
  const test::ChatVocabulary& vocabulary = test::small_vocabulary();
  static const std::vector<Token> stop = vocabulary.encode("</s>");
  const GrammarCompiler& compiler = compiler_for_input();

  const bool is_regex = input.starts_with('/');
  const std::string source(input.substr(is_regex ? 1 : 0));
  const Rule rule = is_regex ? regex_rule(source, "") : grammar_rule(source, "");
  const auto grammar = unless_refused([&] { return compiler.compile(rule); });
  if (!grammar) return false;
  std::minstd_rand random(seed_of(input));
  for (int reply = 0; reply < 2; ++reply) {
    const std::vector<Token> tokens = walk(*follow(*grammar, stop), random);
    if (!is_regex || !has_stopped(tokens)) continue;
    const std::string text = text_of(tokens, stop[0]);
    expect(is_utf8(text), "a whole reply is whole characters");
    // A look-ahead makes the regex one automaton, which it may not have been before.
    const Rule whole = regex_rule("(?=)(?:" + source + ")", "");
    if (const auto other = unless_refused([&] { return compiler.compile(whole); })) {
      expect(takes(*other, stop, text), ("a whole reply matches: " + text).c_str());
    }
  }
  return true;
}

const Registration kRegistration("grammars", run);

}  // namespace
}  // namespace oriel::fuzz::grammars
