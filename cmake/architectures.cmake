# Choosing the chips to build for: those that the user names, or else this machine's, or else the
# defaults. Each function returns an empty list if the compiler knows none of this machine's.

# Turing to Blackwell, with Jetson Thor. Code for 8.0 also runs on 8.6 and 8.9.
set(MIOPS_DEFAULT_CUDA_ARCHITECTURES 75 80 90 100 110 120)
# Instinct MI100 to MI350, and every Radeon from RDNA 1 to RDNA 4. A generic target runs on its whole
# family, integrated GPUs included.
set(MIOPS_DEFAULT_ROCM_ARCHITECTURES
  gfx908 gfx90a gfx942 gfx950 gfx10-1-generic gfx10-3-generic gfx11-generic gfx12-generic)

# Returns the distinct matches of `pattern` in what the command in ARGN prints, if it succeeds.
function(miops_matches_in_output result pattern)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE printed RESULT_VARIABLE failed ERROR_QUIET)
  set(matches "")
  if(NOT failed)
    string(REGEX MATCHALL "${pattern}" matches "${printed}")
    list(REMOVE_DUPLICATES matches)
  endif()
  set(${result} "${matches}" PARENT_SCOPE)
endfunction()

function(miops_compiler_knows result platform chip)
  if(platform STREQUAL CUDA)
    miops_matches_in_output(known "sm_${chip}\n" ${CMAKE_CUDA_COMPILER} --list-gpu-code)
  else()
    execute_process(
      COMMAND ${CMAKE_HIP_COMPILER} --offload-arch=${chip} -nogpuinc -nogpulib -fsyntax-only
        -x hip /dev/null
      RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
    string(COMPARE EQUAL "${status}" 0 known)
  endif()
  set(${result} "${known}" PARENT_SCOPE)
endfunction()

# Returns those of this machine's chips, or with none of the defaults, that the compiler knows.
function(miops_buildable_architectures result platform present)
  set(wanted ${present})
  if(NOT present)
    set(wanted ${MIOPS_DEFAULT_${platform}_ARCHITECTURES})
  endif()
  set(buildable "")
  foreach(chip ${wanted})
    miops_compiler_knows(known ${platform} ${chip})
    if(known)
      list(APPEND buildable ${chip})
    elseif(present)
      message(WARNING "This machine has a GPU of architecture ${chip}, which the ${platform} "
        "compiler does not know. It gets no kernels.")
    endif()
  endforeach()
  set(${result} "${buildable}" PARENT_SCOPE)
endfunction()

function(miops_cuda_architectures result)
  string(REGEX MATCHALL "[^,; ]+" chips "${MIOPS_CUDA_ARCHITECTURES}")
  list(TRANSFORM chips REPLACE "sm_|\\." "")
  if(NOT chips)
    miops_matches_in_output(present "[0-9]+\\.[0-9]"
      nvidia-smi --query-gpu=compute_cap --format=csv,noheader)
    list(TRANSFORM present REPLACE "\\." "")
    miops_buildable_architectures(chips CUDA "${present}")
    if(NOT present)
      # Only the newest also gets PTX, which later chips can compile.
      list(POP_BACK chips newest)
      list(TRANSFORM chips APPEND -real)
      list(APPEND chips ${newest})
    endif()
  endif()
  set(${result} "${chips}" PARENT_SCOPE)
endfunction()

function(miops_rocm_architectures result)
  string(REGEX MATCHALL "[^,; ]+" chips "${MIOPS_ROCM_ARCHITECTURES}")
  if(NOT chips)
    cmake_path(GET CMAKE_HIP_COMPILER PARENT_PATH tools)
    # LLVM is replacing the first name with the second.
    find_program(list_gpus NAMES amdgpu-arch offload-arch PATHS ${tools} NO_DEFAULT_PATH NO_CACHE)
    miops_matches_in_output(present "gfx[0-9a-f]+" ${list_gpus})
    miops_buildable_architectures(chips ROCM "${present}")
  endif()
  set(${result} "${chips}" PARENT_SCOPE)
endfunction()
