# Building with the ROCm that `jax[rocm7]` and `jax[rocm10]` install. Its package _rocm_sdk_core has
# the compiler, HIP's headers and libamdhip64.so.7, but no CMake files and no symbolic links.

# Returns the folder of _rocm_sdk_core, or nothing.
function(miops_find_pip_rocm result)
  set(${result} "" PARENT_SCOPE)

  # A compiler that the user names always wins.
  foreach(named "${CMAKE_HIP_COMPILER}" "$ENV{HIPCXX}")
    if(named MATCHES "^(.*/_rocm_sdk_core)/")
      set(${result} ${CMAKE_MATCH_1} PARENT_SCOPE)
    endif()
    if(named)
      return()
    endif()
  endforeach()

  # An isolated build cannot import the user's packages. pip hides them with environment variables,
  # which -E ignores. Other installers build in an environment of their own, so the user's is the
  # active one, the checkout's, or one on PATH.
  set(pythons ${Python_EXECUTABLE})
  if(DEFINED ENV{VIRTUAL_ENV})
    list(APPEND pythons $ENV{VIRTUAL_ENV}/bin/python3)
  endif()
  list(APPEND pythons ${CMAKE_SOURCE_DIR}/.venv/bin/python3)
  cmake_path(CONVERT "$ENV{PATH}" TO_CMAKE_PATH_LIST on_path)
  list(TRANSFORM on_path APPEND /python3)
  foreach(python ${pythons} ${on_path})
    execute_process(
      COMMAND ${python} -E -c "import _rocm_sdk_core as core; print(core.__path__[0], end='')"
      OUTPUT_VARIABLE core RESULT_VARIABLE failed ERROR_QUIET)
    if(NOT failed)
      set(${result} ${core} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Sets what enable_language(HIP) would work out from a whole ROCm, and MIOPS_PIP_HIP_RUNTIME to the
# library to link. If the compiler does not work, it warns and sets nothing.
function(miops_use_pip_rocm core)
  set(compiler ${core}/lib/llvm/bin/clang++)
  set(runtime ${core}/lib/libamdhip64.so.7)
  # Naming its folders keeps a system ROCm, or ROCM_PATH, out of the build.
  set(flags --rocm-path=${core})
  file(GLOB_RECURSE math_libraries ${core}/lib/llvm/ocml.bc)
  foreach(math_library ${math_libraries})
    cmake_path(GET math_library PARENT_PATH device_libraries)
    list(APPEND flags --rocm-device-lib-path=${device_libraries})
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/pip_rocm)
  file(CONFIGURE OUTPUT ${folder}/trial.hip CONTENT "#include <hip/hip_runtime.h>\n")
  execute_process(
    COMMAND ${compiler} ${flags} --offload-arch=gfx942 -fsyntax-only ${folder}/trial.hip
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(failed OR NOT EXISTS ${runtime})
    message(WARNING "Cannot build with ${compiler} and ${runtime}.\n${complaint}")
    return()
  endif()

  message(STATUS "jax_miops: ROCm from pip: ${core}")
  set(CMAKE_HIP_COMPILER ${compiler} PARENT_SCOPE)
  set(CMAKE_HIP_PLATFORM amd PARENT_SCOPE)
  list(JOIN flags "\" \"" quoted)
  set(CMAKE_HIP_FLAGS "\"${quoted}\" ${CMAKE_HIP_FLAGS} $ENV{HIPFLAGS}" PARENT_SCOPE)
  set(CMAKE_HIP_COMPILER_ROCM_ROOT ${core} PARENT_SCOPE)
  set(MIOPS_PIP_HIP_RUNTIME ${runtime} PARENT_SCOPE)
  # CMake insists on this package, which would only name the runtime.
  file(CONFIGURE OUTPUT ${folder}/cmake/hip-lang/hip-lang-config.cmake CONTENT "\n")
  set(CMAKE_HIP_COMPILER_ROCM_LIB ${folder} PARENT_SCOPE)
  # CMake's own trials must not link: clang would look for libamdhip64.so, without the number.
  set(CMAKE_HIP_COMPILER_ID_TEST_FLAGS -c PARENT_SCOPE)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY PARENT_SCOPE)
endfunction()
