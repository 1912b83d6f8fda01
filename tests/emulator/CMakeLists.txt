# Stand-ins for jax_miops._cpu, each in a folder of its own. MIOPS_TEST_KERNELS picks one.
cmake_minimum_required(VERSION 3.28...4.1)
project(jax_miops_emulator LANGUAGES CXX)

include(../../cmake/modules.cmake)
find_package(Boost REQUIRED CONFIG COMPONENTS context)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set_source_files_properties(${MIOPS_GPU_SOURCES} PROPERTIES LANGUAGE CXX)

# ASan cannot follow the switches between fibers' stacks, so it watches only the heap.
set(sanitize -g1 -fsanitize=address,undefined -fno-sanitize-recover=all --param=asan-stack=0)

function(add_objects name)
  cmake_parse_arguments(arg "" "" "SOURCES;FLAGS" ${ARGN})
  add_library(${name} OBJECT ${arg_SOURCES})
  miops_configure(${name})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(${name} PRIVATE -O1 ${arg_FLAGS})
  target_link_options(${name} INTERFACE ${arg_FLAGS})
endfunction()

function(add_stand_in name)
  add_library(${name} MODULE)
  target_link_libraries(${name} PRIVATE host ${ARGN})
  set_target_properties(${name} PROPERTIES
    PREFIX "" OUTPUT_NAME _cpu LIBRARY_OUTPUT_DIRECTORY ${name})
endfunction()

nanobind_build_library(nanobind-static)
add_objects(host SOURCES module.cc emulator.cc ${MIOPS_COMMON_SOURCES})
target_link_libraries(host PUBLIC nanobind-static Boost::context)

add_objects(kernels32 SOURCES ${MIOPS_GPU_SOURCES})
add_objects(kernels64 SOURCES ${MIOPS_GPU_SOURCES} FLAGS -D__GFX9__)
add_stand_in(wave32 kernels32)
add_stand_in(wave64 kernels64)

add_objects(checked_cpu SOURCES ${MIOPS_CPU_SOURCES} FLAGS ${sanitize})
add_stand_in(sanitized_cpu checked_cpu)

# Soft margin is apart, because the faults below are planted in it.
set(soft_margin ${MIOPS_SRC}/soft_margin/kernels.hip)
list(REMOVE_ITEM MIOPS_GPU_SOURCES ${soft_margin})
add_objects(checked_rest SOURCES ${MIOPS_GPU_SOURCES} FLAGS -D__GFX9__ ${sanitize})
add_objects(checked_soft_margin SOURCES ${soft_margin} FLAGS -D__GFX9__ ${sanitize})
add_stand_in(sanitized_wave64 checked_rest checked_soft_margin)

# Builds soft margin against a copy of a header in which `right` has become `wrong`.
function(plant name header right wrong)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${MIOPS_SRC}/${header})
  file(READ ${MIOPS_SRC}/${header} text)
  string(REPLACE "${right}" "${wrong}" planted "${text}")
  if(planted STREQUAL text)
    message(FATAL_ERROR "${header} no longer holds the code that ${name} changes")
  endif()
  set(headers ${CMAKE_CURRENT_BINARY_DIR}/${name}_headers)
  file(CONFIGURE OUTPUT ${headers}/${header} CONTENT "${planted}" @ONLY)
  add_objects(${name}_kernels SOURCES ${soft_margin} FLAGS -D__GFX9__ ${ARGN})
  target_include_directories(${name}_kernels BEFORE PRIVATE ${headers})
  add_stand_in(${name} checked_rest ${name}_kernels)
endfunction()

plant(planted_32_lanes platform/wave.h "mask < kWave" "mask < 32")
plant(planted_no_barrier platform/wave.h "__syncthreads();\n  const T* team" "const T* team")
plant(planted_overrun platform/pack.h "i < end) value" "i <= end) value" ${sanitize})
