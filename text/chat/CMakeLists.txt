oriel_library(chat
  SOURCES
    chat_format.cpp
    formats/gemma4.cpp
    formats/granite.cpp
    formats/harmony.cpp
    formats/hermes.cpp
    formats/llama3.cpp
    formats/mistral.cpp
    formats/plain.cpp
    formats/qwen_xml.cpp
    formats/table.cpp
    reply/json_calls.cpp
    reply/json_reader.cpp
    reply/marked_reply.cpp
    reply/output.cpp
    reply/rules.cpp
    reply/symbol_parser.cpp
    reply/tool_schema.cpp
    reply/turn.cpp
    reply/typed_value.cpp
  USES oriel_text
  PRIVATE_USES oriel_grammar oriel_jinja oriel_prompt nlohmann_json::nlohmann_json)

# The files are short and share their headers, so together they compile several times faster.
set_target_properties(oriel_chat PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(oriel_chat PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
