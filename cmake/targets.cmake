# Sets `result` to whether Highway includes `source` again for each instruction set.
function(oriel_is_cpu_kernel result source)
  file(STRINGS ${source} reincluded REGEX "define HWY_TARGET_INCLUDE")
  set(${result} "${reincluded}" PARENT_SCOPE)
endfunction()

# Fully checked, the kernels make a model too slow for the end-to-end tests. They have no threads or
# locks of their own, so ThreadSanitizer passes them by. AddressSanitizer still checks what they read
# and write on the heap, but not their stack, so that vectors can stay in registers.
function(oriel_lighten_kernel_checks)
  set(options -fno-sanitize=thread)
  if(NOT ORIEL_SANITIZE STREQUAL "thread")
    set(options --param=asan-stack=0 -fno-sanitize-address-use-after-scope
        -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
  endif()
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    oriel_is_cpu_kernel(is_kernel ${source})
    if(is_kernel)
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -O2 ${options})
    endif()
  endforeach()
endfunction()

# oriel_library(NAME [SOURCES ...] [USES ...] [PRIVATE_USES ...])
#
# Defines oriel_NAME, header-only if it has no sources. USES are the libraries that its headers
# need, and PRIVATE_USES those that only its sources need.
function(oriel_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES;PRIVATE_USES" ${ARGN})
  if(arg_SOURCES)
    add_library(oriel_${name} STATIC ${arg_SOURCES})
    target_include_directories(oriel_${name} PUBLIC ${PROJECT_SOURCE_DIR})
    target_link_libraries(oriel_${name} PUBLIC ${arg_USES} PRIVATE ${arg_PRIVATE_USES})
    add_dependencies(oriel_${name} check_layers)
    # Optimising sanitized code that is mostly JSON and Beast takes longer than testing it.
    set(cold "chat|client|command_line|hub|jinja|model_config|models|prompt|server|text|tiers")
    string(APPEND cold "|weight_readers")
    if(ORIEL_FUZZ)
      set(cold server)
    endif()
    if(ORIEL_SANITIZE AND name MATCHES "^(${cold})$")
      target_compile_options(oriel_${name} PRIVATE -O0)
    endif()
    if(ORIEL_SANITIZE AND NOT ORIEL_SANITIZE_KERNELS AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
      oriel_lighten_kernel_checks(${arg_SOURCES})
    endif()
  else()
    add_library(oriel_${name} INTERFACE)
    target_include_directories(oriel_${name} INTERFACE ${PROJECT_SOURCE_DIR})
    target_link_libraries(oriel_${name} INTERFACE ${arg_USES})
  endif()
endfunction()

# It reruns only when a file that it read has changed, so that an idle build has nothing to do.
add_custom_command(OUTPUT layers.checked DEPFILE layers.d
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_LIST_DIR}/layers.cmake
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/layers.cmake
  COMMENT "Checking that each folder includes only what it may")
add_custom_target(check_layers DEPENDS layers.checked)
