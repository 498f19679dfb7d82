# CPack reads this once for each kind of package.

# Sets `result` to an environment variable, or else to one of git's settings, or else to `fallback`.
function(oriel_packager result variable setting fallback)
  set(value "$ENV{${variable}}")
  if(NOT value)
    execute_process(COMMAND git config --get ${setting} OUTPUT_VARIABLE value
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  if(NOT value)
    set(value "${fallback}")
  endif()
  set(${result} "${value}" PARENT_SCOPE)
endfunction()

if(CPACK_GENERATOR STREQUAL "DEB")
  set(CPACK_COMPONENTS_ALL program nvidia service)
  # The maintainer is whoever makes the package. As in Debian's own tools, DEBEMAIL may have the
  # name too.
  if(NOT CPACK_PACKAGE_CONTACT)
    execute_process(COMMAND id -un OUTPUT_VARIABLE user OUTPUT_STRIP_TRAILING_WHITESPACE)
    oriel_packager(name DEBFULLNAME user.name "${user}")
    oriel_packager(address DEBEMAIL user.email "${user}@localhost")
    if(address MATCHES "<")
      set(CPACK_PACKAGE_CONTACT "${address}")
    else()
      set(CPACK_PACKAGE_CONTACT "${name} <${address}>")
    endif()
  endif()
else()
  set(CPACK_COMPONENTS_ALL program nvidia libraries)
  set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
endif()
