// Random ways through a vocabulary: a reply that masks allow, and the tokens of a given text.
#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "step/constraint.h"
#include "text/grammar/grammar.h"

namespace oriel::fuzz {

// Call it once for each input. It is made anew now and then, or its cache would fill the memory.
const GrammarCompiler& compiler_for_input();

bool allows(TokenMask mask, Token token);

// Tokens of test::small_vocabulary(), up to a stop token if it comes to one. No mask may be empty.
std::vector<Token> walk(TokenConstraint& constraint, std::minstd_rand& random);
bool has_stopped(const std::vector<Token>& tokens);
std::string text_of(const std::vector<Token>& tokens, Token stop);

// Special tokens stay whole. The rest is cut at random, or with no `random` into bytes.
std::vector<Token> cut(std::string_view text, std::minstd_rand* random);

}  // namespace oriel::fuzz
