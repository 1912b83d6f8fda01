cmake_minimum_required(VERSION 3.28...4.1)
project(jax_miops LANGUAGES CXX)

set(MIOPS_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
set(MIOPS_ROCM AUTO CACHE STRING "Build the ROCm kernels: AUTO, ON or OFF")
set(MIOPS_CUDA_ARCHITECTURES "" CACHE STRING "For example 80,90")
set(MIOPS_ROCM_ARCHITECTURES "" CACHE STRING "For example gfx942,gfx1100")
set(MIOPS_OPS "" CACHE STRING "For example ctc,dropout. By default all of them")

include(cmake/modules.cmake)
include(cmake/gpu.cmake)

miops_add_module(_cpu ${MIOPS_CPU_SOURCES} ${MIOPS_HOST_SOURCES})

miops_find_compiler(CUDA CUDA "Put the nvcc of CUDA 12 or later on PATH, or set CUDACXX to it")
if(MIOPS_HAS_CUDA)
  enable_language(CUDA)
  miops_add_gpu_module(_cuda CUDA)
  # Spares the user a CUDA toolkit at run time.
  set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
else()
  miops_install_obstacle(_cuda CUDA)
endif()

miops_find_compiler(ROCM HIP
  "Install jax[rocm7], jax[rocm10] or a system ROCm first, or set HIPCXX to its clang++")
if(MIOPS_HAS_ROCM)
  enable_language(HIP)
  miops_add_gpu_module(_rocm HIP)
  target_link_libraries(_rocm PRIVATE ${MIOPS_PIP_HIP_RUNTIME})
  # Where to look for libamdhip64 if JAX's plugin has not loaded one.
  set_target_properties(_rocm PROPERTIES
    INSTALL_RPATH "$ORIGIN/../_rocm_sdk_core/lib;/opt/rocm/lib")
else()
  miops_install_obstacle(_rocm ROCM)
endif()
