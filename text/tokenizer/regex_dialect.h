// tokenizer.json's regular expressions are written for Oniguruma, and we run them on PCRE2. Where
// the two read a pattern differently, it is rewritten or refused.
#pragma once

#include <string>
#include <string_view>

namespace oriel {

// What `tokenizers` takes for part of a word, as the inside of a character class.
inline constexpr std::string_view kWordCharacters =
    R"(\p{Alphabetic}\p{L}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

// Throws Error, naming a construct that has no translation.
std::string oniguruma_to_pcre2(std::string_view source);

}  // namespace oriel
