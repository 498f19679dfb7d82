# With ORIEL_UNITY, each target compiles as one translation unit, so that library headers are parsed
# and their templates instantiated once. A first build is much quicker, and a rebuild slower.

function(oriel_join_sources folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    get_target_property(sources ${target} SOURCES)
    if(NOT sources OR type MATCHES "UTILITY|INTERFACE")
      continue()
    endif()
    list(FILTER sources INCLUDE REGEX "\\.(cpp|cu)$")
    list(LENGTH sources count)
    if(count LESS 2)
      continue()
    endif()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    # GCC takes an included source for a header, where an anonymous namespace is suspect. And
    # one source's local names would be said to shadow another's private ones.
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage;-Wno-shadow;-Wshadow=local>")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      oriel_is_cpu_kernel(is_kernel ${source})
      if(is_kernel)  # It includes itself, so it must stand alone.
        set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
      endif()
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    oriel_join_sources(${child})
  endforeach()
endfunction()

if(ORIEL_UNITY)
  oriel_join_sources(${PROJECT_SOURCE_DIR})
endif()
