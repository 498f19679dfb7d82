# Installs the libraries of NVIDIA's that a CUDA build loads at run time, with their licences.
# Attachment A of the CUDA Toolkit's licence lets an application ship cuBLAS and NVRTC, as long as
# the files are not changed, so they must not be stripped. NCCL has an open-source licence.

if(NOT has_cuda)
  return()
endif()

# bundle(NAME FOLDER FILE_PATTERN...)
function(bundle name folder)
  foreach(pattern IN LISTS ARGN)
    file(GLOB library "${folder}/${pattern}")
    if(NOT library)
      message(FATAL_ERROR "A CUDA package holds ${pattern}, which is not in \"${folder}\".")
    endif()
    file(INSTALL ${library} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/oriel FOLLOW_SYMLINK_CHAIN)
  endforeach()

  # NVIDIA's Python packages, its installer and its Debian packages each have their own place.
  file(GLOB licences "${folder}/../dist-info/nvidia_${name}*/licenses/*" "${folder}/../EULA.txt"
       "${folder}/../../../EULA.txt")
  if(NOT licences)
    file(GLOB licences /usr/share/doc/lib${name}*/copyright)
  endif()
  if(NOT licences)
    message(FATAL_ERROR "The licence of ${name} in \"${folder}\" was not found. Unset CUDACXX, "
                        "CUDA_HOME and CUDA_PATH to have scripts/package install a toolkit.")
  endif()
  file(INSTALL ${licences} DESTINATION ${CMAKE_INSTALL_PREFIX}/share/doc/oriel/licenses/${name})
endfunction()

# cuBLAS loads NVRTC to compile some of its kernels. The toolkit's licence covers both, and the
# runtime that is linked into the program.
bundle(cublas "${toolkit_libraries}" libcublas.so.${major} libcublasLt.so.${major}
       libnvrtc.so.${major} libnvrtc-builtins.so.${major}.*)
bundle(nccl "${nccl_libraries}" libnccl.so.2)
