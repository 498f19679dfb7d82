oriel_library(server
  SOURCES
    api_error.cpp
    completion_logprobs.cpp
    completions.cpp
    connection.cpp
    generation.cpp
    json_fields.cpp
    json_writer.cpp
    log.cpp
    mailbox.cpp
    openai_fields.cpp
    operations.cpp
    quota.cpp
    routes.cpp
    server.cpp
    token_text.cpp
    tokenization.cpp
  USES oriel_scheduler oriel_text
  PRIVATE_USES
    Boost::headers Threads::Threads fmt::fmt nlohmann_json::nlohmann_json PkgConfig::utf8proc
    spdlog::spdlog)
