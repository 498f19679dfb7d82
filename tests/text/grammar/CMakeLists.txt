add_executable(grammar_probe grammar_probe.cpp)
target_link_libraries(grammar_probe PRIVATE oriel_chat oriel_grammar nlohmann_json::nlohmann_json)
target_compile_options(grammar_probe PRIVATE -O0)
