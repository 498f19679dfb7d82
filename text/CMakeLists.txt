oriel_library(text
  SOURCES
    detokenizer.cpp
    json_string.cpp
    stop_strings.cpp
    text_limit.cpp
    tokenizer.cpp
    tokenizer/added_tokens.cpp
    tokenizer/bpe.cpp
    tokenizer/components.cpp
    tokenizer/decoder.cpp
    tokenizer/description.cpp
    tokenizer/guarded_encoder.cpp
    tokenizer/json_file.cpp
    tokenizer/normalizer.cpp
    tokenizer/pattern.cpp
    tokenizer/pre_tokenizer.cpp
    tokenizer/regex_dialect.cpp
    tokenizer/unicode_versions.cpp
    tokenizer/vocabulary.cpp
    utf8.cpp
  PRIVATE_USES
    oriel_model_config fmt::fmt nlohmann_json::nlohmann_json PkgConfig::pcre2 PkgConfig::utf8proc)

add_subdirectory(jinja)
add_subdirectory(chat/prompt)
add_subdirectory(grammar)
add_subdirectory(chat)
