# Finding the GPU compilers, and choosing the chips to build for.
include(CheckLanguage)

# Sets MIOPS_HAS_<platform> from the option MIOPS_<platform> and the compiler for `language`.
macro(miops_find_compiler platform language advice)
  string(TOUPPER "${MIOPS_${platform}}" choice)
  if(NOT choice MATCHES "^(AUTO|ON|OFF|1|0)$")
    message(FATAL_ERROR "MIOPS_${platform} is '${MIOPS_${platform}}', but takes AUTO, ON or OFF.")
  endif()
  set(MIOPS_HAS_${platform} OFF)
  if(choice)
    check_language(${language})
    if(CMAKE_${language}_COMPILER)
      set(MIOPS_HAS_${platform} ON)
    elseif(NOT choice STREQUAL AUTO)
      message(FATAL_ERROR
        "MIOPS_${platform}=${choice}, but no working ${language} compiler was found. ${advice}.")
    endif()
  endif()
  message(STATUS "jax_miops: ${platform} kernels: ${MIOPS_HAS_${platform}}")
endmacro()

# Returns the user's list, or else the matches of `pattern` in what the command in ARGN prints.
function(miops_chosen_architectures result named pattern)
  string(REGEX MATCHALL "[^,; ]+" architectures "${named}")
  if(NOT architectures)
    execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE printed RESULT_VARIABLE failed ERROR_QUIET)
    if(NOT failed)
      string(REGEX MATCHALL "${pattern}" architectures "${printed}")
      list(REMOVE_DUPLICATES architectures)
    endif()
  endif()
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()

function(miops_cuda_architectures)
  miops_chosen_architectures(architectures "${MIOPS_CUDA_ARCHITECTURES}" "[0-9]+\\.[0-9]"
    nvidia-smi --query-gpu=compute_cap --format=csv,noheader)
  list(TRANSFORM architectures REPLACE "sm_|\\." "")
  if(NOT architectures)
    # Turing to Blackwell, as far as this nvcc goes. Code for 8.0 also runs on 8.6 and 8.9.
    miops_chosen_architectures(architectures "" "_(75|80|90|100|120)\n"
      ${CMAKE_CUDA_COMPILER} --list-gpu-code)
    list(TRANSFORM architectures REPLACE "_([0-9]+)\n" "\\1-real")
    # The newest also gets PTX, which later chips can compile.
    list(TRANSFORM architectures REPLACE "-real" "" AT -1)
  endif()
  message(STATUS "jax_miops: CUDA architectures: ${architectures}")
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" PARENT_SCOPE)
endfunction()

function(miops_rocm_architectures)
  cmake_path(REPLACE_FILENAME CMAKE_HIP_COMPILER amdgpu-arch OUTPUT_VARIABLE list_gpus)
  miops_chosen_architectures(architectures "${MIOPS_ROCM_ARCHITECTURES}" "gfx[0-9a-f]+" ${list_gpus})
  if(NOT architectures)
    # Instinct MI200 to MI350, and Radeon RX 7000 and 9000.
    set(architectures gfx90a gfx942 gfx950 gfx1100 gfx1101 gfx1102 gfx1200 gfx1201)
  endif()
  message(STATUS "jax_miops: ROCm architectures: ${architectures}")
  set(CMAKE_HIP_ARCHITECTURES "${architectures}" PARENT_SCOPE)
endfunction()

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
  target_compile_definitions(${name} PRIVATE MIOPS_GPU)
endfunction()
