# Nearly all that it would check under the sanitizers is CLI11 and toml++, which are slow to build.
if(ORIEL_SANITIZE)
  return()
endif()

oriel_test(command_line SOURCES command_line_test.cpp foreign_flags_test.cpp
           USES oriel_command_line)
set_tests_properties(command_line PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
