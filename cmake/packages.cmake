# What `cmake --install` installs, and CPack's two packages. Each has the components `program` and
# `nvidia`. The .deb adds `service`, and the tarball adds `libraries`.

include(GNUInstallDirs)
set(doc_dir ${CMAKE_INSTALL_DATADIR}/doc/oriel)

set_target_properties(oriel PROPERTIES INSTALL_RPATH $ORIGIN/../lib/oriel)
install(TARGETS oriel COMPONENT program)
install(FILES README.md LICENSE DESTINATION ${doc_dir} COMPONENT program)
install(DIRECTORY docs DESTINATION ${doc_dir} COMPONENT program)
install(FILES config/oriel.example.toml DESTINATION ${doc_dir}/config COMPONENT program)
install(DIRECTORY deploy DESTINATION ${doc_dir} COMPONENT program PATTERN debian EXCLUDE)

set(service COMPONENT service EXCLUDE_FROM_ALL)
install(FILES deploy/oriel.service DESTINATION /lib/systemd/system ${service})
install(FILES deploy/oriel.toml DESTINATION /etc/oriel ${service})
install(FILES deploy/debian/copyright DESTINATION ${doc_dir} ${service})
install(CODE "set(program \"$<TARGET_FILE:oriel>\")
              set(scratch \"${PROJECT_BINARY_DIR}\")
              include(\"${CMAKE_CURRENT_LIST_DIR}/manual_page.cmake\")"
        ${service})

install(CODE "set(program \"$<TARGET_FILE:oriel>\")
              include(\"${CMAKE_CURRENT_LIST_DIR}/bundle_libraries.cmake\")"
        COMPONENT libraries EXCLUDE_FROM_ALL)

install(CODE "set(has_cuda ${ORIEL_HAS_CUDA})
              set(major \"${CUDAToolkit_VERSION_MAJOR}\")
              set(toolkit_libraries \"${CUDAToolkit_LIBRARY_DIR}\")
              set(nccl_libraries \"${ORIEL_NCCL_DIR}\")
              include(\"${CMAKE_CURRENT_LIST_DIR}/bundle_nvidia.cmake\")"
        COMPONENT nvidia EXCLUDE_FROM_ALL)

set(CPACK_PACKAGE_VERSION ${PROJECT_VERSION})
if(ORIEL_HAS_CUDA)
  string(APPEND CPACK_PACKAGE_VERSION +cuda${CUDAToolkit_VERSION_MAJOR})
endif()
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_FILE_NAME oriel-${CPACK_PACKAGE_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server for language models")
set(CPACK_PACKAGE_DESCRIPTION
"Oriel serves Hugging Face checkpoints to tool-calling agents, over OpenAI's
and Anthropic's APIs, with continuous batching and a prefix cache.")
set(CPACK_PROJECT_CONFIG_FILE ${CMAKE_CURRENT_LIST_DIR}/package_contents.cmake)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles preinst postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
include(CPack)
