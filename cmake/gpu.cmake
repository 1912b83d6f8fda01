# Deciding whether to build each GPU module, and adding it.
include(CheckLanguage)
include(${CMAKE_CURRENT_LIST_DIR}/architectures.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/pip_rocm.cmake)

# Sets MIOPS_HAS_<platform> from the option MIOPS_<platform>, the compiler for `language` and this
# machine's GPUs. If it is ON, the compiler and the architectures are ready for enable_language.
macro(miops_find_compiler platform language advice)
  string(TOUPPER "${MIOPS_${platform}}" choice)
  if(NOT choice MATCHES "^(AUTO|ON|OFF|1|0)$")
    message(FATAL_ERROR "MIOPS_${platform} is '${MIOPS_${platform}}', but takes AUTO, ON or OFF.")
  endif()
  set(MIOPS_HAS_${platform} OFF)
  if(choice)
    if(${language} STREQUAL HIP)
      miops_find_pip_rocm(core)
      if(core)
        miops_use_pip_rocm(${core})
      endif()
    endif()
    check_language(${language})

    set(architectures "")
    set(obstacle "no working ${language} compiler was found. ${advice}")
    if(CMAKE_${language}_COMPILER)
      cmake_language(CALL miops_${platform}_architectures architectures)
      string(CONCAT obstacle "${CMAKE_${language}_COMPILER} knows none of this machine's GPUs. "
        "Use a compiler that does, or set MIOPS_${platform}_ARCHITECTURES to build for others")
    endif()

    if(architectures)
      message(STATUS "jax_miops: ${platform} architectures: ${architectures}")
      set(CMAKE_${language}_ARCHITECTURES ${architectures})
      set(MIOPS_HAS_${platform} ON)
    elseif(NOT choice STREQUAL AUTO)
      message(FATAL_ERROR "MIOPS_${platform}=${choice}, but ${obstacle}.")
    endif()
  endif()
  message(STATUS "jax_miops: ${platform} kernels: ${MIOPS_HAS_${platform}}")
endmacro()

# Both vendors compile the same .hip files, and CMake gives a file one language. So each module
# gets one-line files that include them.
function(miops_add_gpu_module name language)
  set(sources)
  foreach(kernels ${MIOPS_GPU_SOURCES})
    cmake_path(RELATIVE_PATH kernels BASE_DIRECTORY ${MIOPS_SRC} OUTPUT_VARIABLE relative)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${language}/${relative})
    file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${kernels}\"\n")
    set_source_files_properties(${source} PROPERTIES LANGUAGE ${language})
    list(APPEND sources ${source})
  endforeach()
  miops_add_module(${name} ${sources})
  string(REPLACE ";" "," architectures "${CMAKE_${language}_ARCHITECTURES}")
  target_compile_definitions(${name} PRIVATE
    MIOPS_GPU MIOPS_${language} MIOPS_ARCHITECTURES="${architectures}")
endfunction()
