oriel_library(command_line
  SOURCES access_values.cpp client_commands.cpp command_line.cpp config_file.cpp
          foreign_flags.cpp log_output.cpp logging.cpp nearest_name.cpp option_origins.cpp
          option_table.cpp option_values.cpp serve_flags.cpp
  USES oriel_client oriel_config
  PRIVATE_USES oriel_chat oriel_model_config oriel_network oriel_prompt oriel_text CLI11::CLI11
               PkgConfig::utf8proc tomlplusplus::tomlplusplus spdlog::spdlog)
# These run once, and the two parsers take far longer to optimise than to run.
set_source_files_properties(client_commands.cpp command_line.cpp config_file.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(command_line.cpp
  PROPERTIES COMPILE_DEFINITIONS
  "ORIEL_VERSION=\"${PROJECT_VERSION}\";ORIEL_BACK_ENDS=\"${ORIEL_BACK_ENDS}\"")

# The whole program but its CUDA back end. As objects, it precedes every archive in the link, so
# `add_executable(NAME)` and a link to this and to one back end make a server.
add_library(oriel_cli OBJECT cache_size.cpp cache_upgrade.cpp device_watch.cpp hardware.cpp
            loaded_model.cpp main.cpp planned_model.cpp serve.cpp signals.cpp tiers.cpp
            doctor/doctor.cpp doctor/generations.cpp)
# The linker keeps the first copy of each inline function, so the unoptimised parsers come last.
target_link_libraries(oriel_cli PRIVATE oriel_attention_cpu oriel_cache_identity oriel_hub
                      oriel_models oriel_scheduler oriel_self_test oriel_server oriel_text
                      oriel_tiers oriel_command_line spdlog::spdlog)

add_executable(oriel)
target_link_libraries(oriel PRIVATE oriel_cli oriel_attention_cuda)
set_target_properties(oriel PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
